package chat

import "github.com/go-faster/jx"

// Member writes some JSON, and then a string.
func Member(w *jx.Writer, before, value string) {
	w.RawStr(before)
	w.Str(value)
}

// Separate writes the comma before an array's element, unless that is the first.
func Separate(w *jx.Writer) {
	if w.Buf[len(w.Buf)-1] != '[' {
		w.Comma()
	}
}

// WriteMark writes a member of an object, with the call's [Metadata], unless that would be empty.
func (c *Call) WriteMark(w *jx.Writer, name string) {
	if c.Server == "" && c.Thread == "" && c.Bookmark == "" {
		return
	}
	w.RawStr(`,"`)
	w.RawStr(name)
	Member(w, `":{"agentstream":{"server":`, c.Server)
	if c.Thread != "" {
		Member(w, `,"thread":`, c.Thread)
	}
	if c.Bookmark != "" {
		Member(w, `,"bookmark":`, c.Bookmark)
		w.RawStr(`,"approval":`)
		w.Bool(c.Waits == Approval)
	}
	w.RawStr(`}}`)
}

// WriteNotice writes the object that a client gets for a Notice.
func (b *Beat) WriteNotice(w *jx.Writer) {
	Member(w, `{"kind":`, b.ID)
	if b.Text != nil {
		w.RawStr(`,"message":`)
		w.Raw(b.Text)
	}
	w.ObjEnd()
}
