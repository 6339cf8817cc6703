package cgroups

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// mostDescendants bounds a reading's cost. The sum of fewer is still a lower bound.
const mostDescendants = 32

// raiseToChildren corrects a parent's level by its children's. On recent kernels
// a parent's memory.stat can stand still for 2 s while a child allocates: the
// kernel stops noting changes once the child is due for a refresh.
func (g *Group) raiseToChildren(r *Reading, visits *int) {
	var dir unix.Stat_t
	if unix.Stat(g.h.dir(g.Name), &dir) != nil || dir.Nlink <= 2 {
		return
	}
	children, _ := g.h.Children(g.Name)
	var sum Reading
	for _, name := range children {
		if *visits == 0 {
			break
		}
		*visits--
		child := g.h.group(name)
		if part, err := child.read(visits); err == nil {
			sum.Level, sum.Cache, sum.Tmpfs = sum.Level+part.Level, sum.Cache+part.Cache, sum.Tmpfs+part.Tmpfs
		}
		child.Close()
	}
	ofDeadChildren := less(r.Tmpfs, sum.Tmpfs)
	r.Level = max(r.Level, min(sum.Level+ofDeadChildren, less(r.Usage, sum.Cache)))
	r.Cache = min(r.Cache, r.Usage-r.Level)
}

// Children returns the cgroups directly below one.
func (h *Hierarchy) Children(name Name) (children []Name, err error) {
	entries, err := os.ReadDir(h.dir(name))
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, slices.Concat(name, Name{entry.Name()}))
		}
	}
	return children, err
}
