// Package scan reads parts of a JSON value without reflection. A part that is
// absent, null or of another type reads as its zero value.
package scan

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"github.com/go-faster/jx"
)

// A Value is the text of one JSON value.
type Value []byte

var errStop = errors.New("stop")

func (v Value) decoder() (d jx.Decoder) {
	d.ResetBytes(v)
	return d
}

// Members yields the members of an object.
func (v Value) Members() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		d := v.decoder()
		members, err := d.ObjIter()
		for err == nil && members.Next() {
			var raw jx.Raw
			if raw, err = d.Raw(); err == nil && !yield(members.Key(), Value(slices.Clip(raw))) {
				return
			}
		}
	}
}

// Elements yields the elements of an array.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		d := v.decoder()
		_ = d.Arr(func(d *jx.Decoder) error {
			raw, err := d.Raw()
			if err == nil && !yield(Value(raw)) {
				return errStop
			}
			return err
		})
	}
}

// Get returns the named member of an object, or nil.
func (v Value) Get(name string) Value {
	for key, member := range v.Members() {
		if string(key) == name {
			return member
		}
	}
	return nil
}

// Bytes decodes a string. The result may point into v.
func (v Value) Bytes() []byte {
	if len(v) < 2 || v[0] != '"' {
		return nil
	}
	if bytes.IndexByte(v, '\\') < 0 {
		return v[1 : len(v)-1]
	}
	d := v.decoder()
	text, _ := d.StrAppend(make([]byte, 0, len(v)))
	return text
}

// String decodes a string.
func (v Value) String() string { return string(v.Bytes()) }

// Int decodes an integer.
func (v Value) Int() int64 {
	d := v.decoder()
	if d.Next() != jx.Number {
		return 0
	}
	n, _ := d.Int64()
	return n
}

// True reports whether v is the literal true.
func (v Value) True() bool { return string(v) == "true" }
