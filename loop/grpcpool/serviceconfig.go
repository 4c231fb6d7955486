package grpcpool

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/balancer/roundrobin"
	"google.golang.org/grpc/serviceconfig"
)

// A policy is the load balancing that a service config asks for.
type policy struct {
	serviceconfig.LoadBalancingConfig `json:"-"`

	RoundRobin         bool
	ShuffleAddressList bool
}

// rewriteConfig returns a service config that differs from config only in that our
// balancer carries out its policy. It refuses a policy that the balancer does not know.
func (s *settings) rewriteConfig(config string) (string, policy, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(config), &fields); err != nil {
		return "", policy{}, err
	}
	p, err := s.policyOf(config)
	if err != nil {
		return "", p, err
	}
	// grpc-go matches keys without regard to case.
	maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool { return strings.EqualFold(key, "loadBalancingConfig") })
	rewritten := map[string]any{"loadBalancingConfig": []map[string]policy{{balancerName: p}}}
	for key, value := range fields {
		rewritten[key] = value
	}
	text, err := json.Marshal(rewritten)
	return string(text), p, err
}

func (s *settings) policyOf(config string) (p policy, err error) {
	var asked struct {
		LoadBalancingConfig []map[string]json.RawMessage
		LoadBalancingPolicy string
		HealthCheckConfig   *struct{}
	}
	if err := json.Unmarshal([]byte(config), &asked); err != nil {
		return p, err
	}
	name, options := firstRegistered(asked.LoadBalancingConfig)
	if asked.LoadBalancingConfig == nil {
		if name, options = asked.LoadBalancingPolicy, []byte("{}"); balancer.Get(name) == nil {
			name = pickfirst.Name
		}
	}
	switch strings.ToLower(name) {
	case pickfirst.Name:
		var given struct{ ShuffleAddressList bool }
		err = json.Unmarshal(options, &given)
		return policy{ShuffleAddressList: given.ShuffleAddressList}, err
	case roundrobin.Name:
		// pick_first makes no health checks in grpc-go either.
		if asked.HealthCheckConfig != nil && !s.healthCheckDisabled {
			return p, errors.New("healthCheckConfig is not supported, since it needs a connection to every address at all times; remove it, or use WithDisableHealthCheck")
		}
		return policy{RoundRobin: true}, nil
	case "":
		return p, errors.New("loadBalancingConfig names no policy that grpc-go knows")
	}
	return p, fmt.Errorf("the load balancing policy %q is not supported; use pick_first or round_robin", name)
}

func firstRegistered(choices []map[string]json.RawMessage) (name string, options json.RawMessage) {
	for _, choice := range choices {
		for name, options := range choice {
			if balancer.Get(name) != nil {
				return name, options
			}
		}
	}
	return "", nil
}
