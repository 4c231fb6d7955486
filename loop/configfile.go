package loop

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/berth/berth/loop/internal/configfile"
)

// maxConfigFile is room for well over 100,000 peer tables.
const maxConfigFile = 16 << 20

// LoadConfig reads a TOML file of up to 16 MiB over [DefaultConfig]. Keys are
// the fields of [Config] in snake_case, durations are strings such as "30s",
// and each [peers."name"] table is a [PeerConfig]. An unknown key or a bad
// value is an error that names the file, the line and the key.
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigFile+1))
	if err != nil {
		return Config{}, err
	}
	if len(text) > maxConfigFile {
		return Config{}, fmt.Errorf("%s: the file is over the limit of %d MiB; set further peers from code", path, maxConfigFile>>20)
	}
	return parseConfig(path, text)
}

func parseConfig(path string, text []byte) (Config, error) {
	cfg := DefaultConfig()
	schema := configfile.Schema{Top: cfg.fields(), PeerKeys: new(PeerConfig).fields(), AddPeer: cfg.addPeer, EditPeer: cfg.editPeer}
	if err := configfile.Parse(path, text, schema); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

func (c *Config) addPeer(name string) error {
	if err := checkPeerName(name); err != nil {
		return err
	}
	if c.Peers == nil {
		c.Peers = map[string]PeerConfig{}
	}
	if _, known := c.Peers[name]; !known {
		c.Peers[name] = PeerConfig{}
	}
	return nil
}

func (c *Config) editPeer(name string, edit func([]configfile.Field) error) error {
	pc := c.Peers[name]
	if err := edit(pc.fields()); err != nil {
		return err
	}
	c.Peers[name] = pc
	// Checking after each key puts the error on the line that caused it.
	return pc.validate()
}

func (c *Config) fields() []configfile.Field {
	fields := configfile.Counts(c.counts())
	for _, s := range c.durations() {
		fields = append(fields, configfile.Duration(s))
	}
	return append(fields, configfile.Text("eviction", `"tiered" or "balanced", in quotes`, c.storeEviction))
}

func (pc *PeerConfig) fields() []configfile.Field {
	return append(configfile.Counts(pc.counts()),
		configfile.Addrs("addrs", &pc.Addrs),
		configfile.Flag("pinned", &pc.Pinned),
		configfile.Flag("paused", &pc.Paused),
		configfile.Flag("pause_on_failure", &pc.PauseOnFailure))
}

func (c *Config) storeEviction(typed string) error {
	c.Eviction = strings.ToLower(typed)
	if checkEviction(c.Eviction) != nil {
		return checkEviction(typed)
	}
	return nil
}
