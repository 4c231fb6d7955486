package netpoll

import "errors"

// OpenBSD has neither FIONWRITE nor SO_NWRITE.
func sendQueueLength(int) (int, error) { return 0, errors.ErrUnsupported }

func queueLength(int) (n int, counted bool) { return 0, false }
