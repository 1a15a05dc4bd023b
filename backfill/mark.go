package backfill

import "math/bits"

// A Mark summarises a [Window], so that another process can rebuild it from the log.
type Mark struct {
	Floor  int64  // the oldest stamp covered
	Newest int64  // the newest stamp delivered
	Sum    Key    // the XOR of the delivered keys
	Count  uint32 // how many keys were delivered
}

// searchedTail is how many of the newest keys Match searches in every
// combination. It leaves a false match a chance below 2^-40.
const searchedTail = 24

// Match works out which events m stands for. The keys are those of the log's
// events stamped from m.Floor to m.Newest, in log order. It returns the indexes
// of the ones that were not delivered, in ascending order.
//
// It succeeds when those are consecutive, or any of the newest 24. Otherwise, and
// when the log lacks a delivered event, ok is false.
func (m Mark) Match(keys []Key) (undelivered []int, ok bool) {
	extra := len(keys) - int(m.Count)
	if extra < 0 {
		return nil, false
	}
	missing := m.Sum ^ sum(keys)
	for at, run := int(m.Count), sum(keys[m.Count:]); ; at-- {
		if run == missing {
			for i := range extra {
				undelivered = append(undelivered, at+i)
			}
			return undelivered, true
		}
		if at == 0 {
			break
		}
		run ^= keys[at-1] ^ keys[at-1+extra]
	}
	tail := max(0, len(keys)-searchedTail)
	picked, ok := subset(keys[tail:], missing)
	if !ok || bits.OnesCount32(picked) != extra {
		return nil, false
	}
	for ; picked != 0; picked &= picked - 1 {
		undelivered = append(undelivered, tail+bits.TrailingZeros32(picked))
	}
	return undelivered, true
}

func sum(keys []Key) (total Key) {
	for _, key := range keys {
		total ^= key
	}
	return total
}

// subset finds the keys whose XOR is target, as a bit set of their indexes, by
// Gaussian elimination over GF(2).
func subset(keys []Key, target Key) (picked uint32, ok bool) {
	type row struct {
		value Key
		from  uint32
	}
	var basis [65]row // by the bit length of the value
	reduce := func(r row) row {
		for {
			pivot := basis[bits.Len64(uint64(r.value))]
			if pivot.value == 0 {
				return r
			}
			r = row{r.value ^ pivot.value, r.from ^ pivot.from}
		}
	}
	for i, key := range keys {
		r := reduce(row{key, 1 << i})
		basis[bits.Len64(uint64(r.value))] = r
	}
	r := reduce(row{value: target})
	return r.from, r.value == 0
}
