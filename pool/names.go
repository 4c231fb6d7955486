package pool

import (
	"fmt"
	"slices"
)

func nameOf(names []string, i uint8) string {
	if int(i) < len(names) {
		return names[i]
	}
	return "unknown"
}

// MarshalText returns the stage's name.
func (s Stage) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText sets s to the stage with that name.
func (s *Stage) UnmarshalText(name []byte) error {
	i := slices.Index(stageNames[:], string(name))
	if i < 0 {
		return fmt.Errorf("unknown stage %q", name)
	}
	*s = Stage(i)
	return nil
}

// MarshalText returns the reason's name.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// MarshalText returns the type's name.
func (t EventType) MarshalText() ([]byte, error) { return []byte(t.String()), nil }
