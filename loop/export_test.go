package loop

// WasCut reports whether the lease counts as cut.
func (c *Conn) WasCut() bool { return c.state.Load()&leaseCut != 0 }
