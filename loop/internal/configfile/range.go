package configfile

import (
	"fmt"
	"time"
)

// A Range ties a numeric setting to its key and its allowed values.
type Range[T int | time.Duration] struct {
	key         string
	value       *T
	least, most T
}

// Within says that *value, known as key, must be from least to most.
func Within[T int | time.Duration](key string, value *T, least, most T) Range[T] {
	return Range[T]{key, value, least, most}
}

// CheckRanges reports the first setting that is out of its range.
func CheckRanges[T int | time.Duration](settings ...Range[T]) error {
	for _, s := range settings {
		if *s.value < s.least || *s.value > s.most {
			return s.outOfRange(fmt.Sprint(*s.value))
		}
	}
	return nil
}

func (s Range[T]) outOfRange(value string) error {
	return fmt.Errorf("%s is %s; it must be from %v to %v", s.key, value, s.least, s.most)
}
