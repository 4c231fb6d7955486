package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
)

// rowProcessVar marks a copy of this program that measures one row. A process of
// its own keeps one row's heap, goroutines and descriptor limit from the next.
const rowProcessVar = "BERTH_PEERS_ROW_PROCESS"

// A job is what a row's process is told.
type job struct {
	settings
	Row   string
	Addrs []string
	// Certificate is the server's, if it speaks TLS.
	Certificate []byte
	doesIO      bool
}

// size returns n, or less under -shrink.
func (s settings) size(n int) int { return max(n/s.Shrink, min(n, 2)) }

func isRowProcess() bool { return os.Getenv(rowProcessVar) != "" }

// measureRow starts the row's server and measures against it.
func measureRow(ctx context.Context, r row, s settings) (result, error) {
	server, err := r.server(s)
	if err != nil {
		return result{}, err
	}
	defer server.Stop()
	s.Rounds = r.rounds(s.Rounds)
	j := job{settings: s, Row: r.name, Addrs: server.Addrs, Certificate: server.Certificate()}
	jobs := []job{j}
	if r.apart {
		jobs = j.singleRuns(r.contenders)
	}
	res := result{row: r, samples: map[string][]sample{}}
	for _, j := range jobs {
		samples, err := j.inNewProcess(ctx)
		if err != nil {
			return result{}, err
		}
		for name, runs := range samples {
			res.samples[name] = append(res.samples[name], runs...)
		}
	}
	return res, nil
}

// singleRuns splits j into a job for each run of each contender.
func (j job) singleRuns(contenders []contender) (jobs []job) {
	for _, c := range slices.Repeat(contenders, j.Rounds) {
		one := j
		one.Rounds, one.Contenders = 1, "^"+regexp.QuoteMeta(c.name)+"$"
		jobs = append(jobs, one)
	}
	return jobs
}

// inNewProcess returns the samples of each of j's contenders.
func (j job) inNewProcess(ctx context.Context) (samples map[string][]sample, err error) {
	input, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), rowProcessVar+"=1")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%.4000s (%w)", strings.TrimSpace(complaints.String()), err)
	}
	err = json.Unmarshal(output, &samples)
	return samples, err
}

// serveJob is the main function of a row's process.
func serveJob() (exitCode int) {
	var j job
	err := json.NewDecoder(os.Stdin).Decode(&j)
	if err == nil {
		err = j.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func (j job) run() error {
	chosen, err := chooseRows(j.Row, j.Contenders)
	if err != nil {
		return err
	}
	if j.CPUProfile != "" {
		profile, err := os.Create(j.CPUProfile + "." + j.Row + ".prof")
		if err != nil {
			return err
		}
		defer profile.Close()
		if err := pprof.StartCPUProfile(profile); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	contenders := chosen[0].contenders
	j.doesIO, j.Cancellable = chosen[0].doesIO, j.Cancellable || chosen[0].cancellable
	runtime.GOMAXPROCS(chosen[0].procs) // 0 changes nothing
	samples := map[string][]sample{}
	for round := range j.Rounds {
		for turn := range contenders {
			// Each round starts with another contender.
			c := contenders[(round+turn)%len(contenders)]
			var s sample
			runtime.GC()
			pprof.Do(context.Background(), pprof.Labels("contender", c.name), func(context.Context) { s, err = c.measure(j) })
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			samples[c.name] = append(samples[c.name], s)
		}
	}
	return json.NewEncoder(os.Stdout).Encode(samples)
}
