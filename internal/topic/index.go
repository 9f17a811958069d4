package topic

import (
	"strings"

	"github.com/buzz/buzz/proto"
)

// Index maps patterns to values, and finds those that match a topic in time
// that does not depend on the other patterns. Its zero value is empty.
type Index[T any] struct {
	exact map[string]T
	wild  tree[T]
}

// Get returns the value of pattern.
func (x *Index[T]) Get(pattern string) (v T, ok bool) {
	if proto.Exact(pattern) {
		v, ok = x.exact[pattern]
		return v, ok
	}
	node := &x.wild
	for segment := range strings.SplitSeq(pattern, ".") {
		if node = node.children[segment]; node == nil {
			return v, false
		}
	}
	return node.value, node.set
}

// Set gives pattern a value.
func (x *Index[T]) Set(pattern string, v T) {
	if !proto.Exact(pattern) {
		x.wild.put(pattern, v)
		return
	}
	if x.exact == nil {
		x.exact = map[string]T{}
	}
	x.exact[pattern] = v
}

// Delete removes pattern.
func (x *Index[T]) Delete(pattern string) {
	if proto.Exact(pattern) {
		delete(x.exact, pattern)
	} else {
		x.wild.remove(pattern)
	}
}

// Match appends the value of each pattern that matches topic.
func (x *Index[T]) Match(dst []T, topic string) []T {
	if v, ok := x.exact[topic]; ok {
		dst = append(dst, v)
	}
	if _, user := proto.TopicUser(topic); user || len(x.wild.children) == 0 {
		return dst
	}
	return x.wild.patternsOf(dst, topic, !proto.Reserved(topic))
}

// Each visits every pattern, with "" for a wildcard.
func (x *Index[T]) Each(visit func(exact string, v T)) {
	for pattern, v := range x.exact {
		visit(pattern, v)
	}
	x.wild.each(func(v T) { visit("", v) })
}

func (t *tree[T]) each(visit func(T)) {
	if t.set {
		visit(t.value)
	}
	for _, child := range t.children {
		child.each(visit)
	}
}

// tree holds values under names, one level for each segment.
type tree[T any] struct {
	children map[string]*tree[T]
	value    T
	set      bool
	size     int // values here and below; right only if each name is put once
}

func (t *tree[T]) put(name string, v T) {
	for segment := range strings.SplitSeq(name, ".") {
		t.size++
		child := t.children[segment]
		if child == nil {
			if t.children == nil {
				t.children = map[string]*tree[T]{}
			}
			child = new(tree[T])
			t.children[segment] = child
		}
		t = child
	}
	t.value, t.set, t.size = v, true, t.size+1
}

func (t *tree[T]) remove(name string) {
	segment, rest, more := strings.Cut(name, ".")
	child := t.children[segment]
	switch {
	case child == nil:
		return
	case more:
		child.remove(rest)
	default:
		*child = tree[T]{children: child.children, size: child.size - 1}
	}
	t.size--
	if !child.set && len(child.children) == 0 {
		delete(t.children, segment)
	}
}

// sizeUnder counts the values under the part of pattern before its first wildcard.
func (t *tree[T]) sizeUnder(pattern string) int {
	for segment := range strings.SplitSeq(pattern, ".") {
		if proto.HasWildcard(segment) {
			break
		}
		if t = t.children[segment]; t == nil {
			return 0
		}
	}
	return t.size
}

// patternsOf searches a tree of patterns. wild says whether a wildcard may
// match the topic's first segment.
func (t *tree[T]) patternsOf(dst []T, topic string, wild bool) []T {
	segment, rest, more := strings.Cut(topic, ".")
	next := [2]*tree[T]{t.children[segment]}
	if wild {
		if all := t.children[proto.AnyRest]; all != nil {
			dst = append(dst, all.value)
		}
		next[1] = t.children[proto.AnySegment]
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			dst = child.patternsOf(dst, rest, true)
		case child.set:
			dst = append(dst, child.value)
		}
	}
	return dst
}

// topicsOf searches a tree of topics. root says that pattern is whole.
func (t *tree[T]) topicsOf(pattern string, root bool, visit func(T)) {
	segment, rest, more := strings.Cut(pattern, ".")
	descend := func(child *tree[T]) {
		if !more && child.set {
			visit(child.value)
		}
		if more {
			child.topicsOf(rest, false, visit)
		} else if segment == proto.AnyRest && len(child.children) > 0 {
			child.topicsOf(segment, false, visit)
		}
	}
	if segment != proto.AnySegment && segment != proto.AnyRest {
		if child := t.children[segment]; child != nil {
			descend(child)
		}
		return
	}
	for name, child := range t.children {
		if !root || !proto.Reserved(name) {
			descend(child)
		}
	}
}
