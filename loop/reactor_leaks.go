package loop

import "github.com/berth/berth/pool"

type siteChange struct {
	lease *pool.Lease
	site  uintptr
}

func (m siteChange) handle(*reactor) { m.lease.Site = m.site }

type leakReport struct {
	conn  *pool.Conn
	lease *pool.Lease
	site  uintptr
}

func (m leakReport) handle(r *reactor) { r.pool.ReportLeak(m.conn, m.lease, m.site) }
