package cgroups

import "errors"

// Pool is memory that cgroups draw on together: the node's, or that under a limit.
type Pool struct{ Total, Available uint64 }

// Pools returns the node's memory, and that of each cgroup above name that has a limit.
func (h *Hierarchy) Pools(name Name) ([]Pool, error) {
	meminfo := file{path: "/proc/meminfo"}
	defer meminfo.close()
	text, err := meminfo.read(h.buffer)
	if err != nil {
		return nil, err
	}
	total, totalErr := field(text, "MemTotal:")
	available, err := field(text, "MemAvailable:")
	pools := []Pool{{total << 10, available << 10}}
	for depth := range name {
		g := h.group(name[:depth])
		if limit, _ := g.readLimit(); limit > 0 { // the root of v2 has no such file
			r, readErr := g.Read()
			pools, err = append(pools, Pool{limit, less(limit, r.Level)}), errors.Join(err, readErr)
		}
		g.Close()
	}
	return pools, errors.Join(totalErr, err)
}
