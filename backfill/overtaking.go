package backfill

// Overtaking is for a reader that leaves some [Ahead] events until they come again in
// order. It keeps later ones from overtaking those. The zero value has left none.
type Overtaking struct {
	left  Key // the last event that was left
	stamp int64
}

// Admit takes the next event of a log, and reports whether the reader should have
// it. wanted says whether the reader would take it, if it is Ahead.
func (o *Overtaking) Admit(e *Event, wanted bool) bool {
	switch {
	case e.Via != Ahead:
		// An input has other copies, with no stamp or no place.
		again := e.Key == o.left && e.Stamp >= o.stamp && e.Via <= Listed && !e.Kind.Preview()
		if again || e.Kind.Ends() || e.Kind == Break {
			o.left = 0
		}
		return true
	case wanted && o.left == 0:
		return true
	case !e.Kind.Preview() && e.Kind != Break:
		o.left, o.stamp = e.Key, e.Stamp
	}
	return false
}
