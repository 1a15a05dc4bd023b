package exchange

import (
	"github.com/go-faster/jx"

	"github.com/agentstream/agentstream/internal/scan"
	"github.com/agentstream/agentstream/relay"
)

// A Text is a string as JSON spells it, quotes and all, so that it can be passed on with no
// decoding. It may be part of an event: do not modify it. Nil is the empty string.
type Text []byte

// Quote returns the Text of s.
func Quote(s string) Text {
	var w jx.Writer
	w.Str(s)
	return w.Buf
}

// Bytes decodes t. The result may be part of t.
func (t Text) Bytes() []byte { return scan.Value(t).Bytes() }

// String decodes t.
func (t Text) String() string { return string(t.Bytes()) }

// AppendTo appends t as a JSON string.
func (t Text) AppendTo(buf []byte) []byte {
	if t == nil {
		return append(buf, `""`...)
	}
	return append(buf, t...)
}

// join returns the Text of some others, none of which is nil.
func join(texts []Text) Text {
	if len(texts) == 1 {
		return texts[0]
	}
	all := Text(`"`)
	for _, t := range texts {
		all = append(all, t[1:len(t)-1]...)
	}
	return append(all, '"')
}

// members calls read for each member of the next value, if that is an object. read reports whether it
// has consumed the member. Unlike [scan.Value], this passes over nested text just once.
func members(d *jx.Decoder, read func(name []byte) bool) {
	if d.Next() != jx.Object {
		_ = d.Skip() // a loop has validated the event
		return
	}
	_ = d.ObjBytes(func(d *jx.Decoder, name []byte) error {
		if read(name) {
			return nil
		}
		return d.Skip()
	})
}

// take consumes the next value.
func take(d *jx.Decoder, into *scan.Value) bool {
	d.Next() // passes over white space
	raw, _ := d.Raw()
	*into = scan.Value(raw)
	return true
}

// A block is one element of a message's content.
type block struct{ typ, text, source, title scan.Value }

func (b *block) read(d *jx.Decoder) {
	members(d, func(name []byte) bool {
		switch string(name) {
		case "type":
			return take(d, &b.typ)
		case "text":
			return take(d, &b.text)
		case "source":
			return take(d, &b.source)
		case "title":
			return take(d, &b.title)
		}
		return false
	})
}

// quoted returns the block's text, or nil.
func (b *block) quoted() Text {
	if len(b.text) < 2 || b.text[0] != '"' {
		return nil
	}
	return Text(b.text)
}

// contentOf returns a message's text and attachments.
func contentOf(event []byte) (_ Text, attachments []relay.Attachment) {
	var d jx.Decoder
	texts := make([]Text, 0, 4)
	d.ResetBytes(event)
	members(&d, func(name []byte) bool {
		if string(name) != "content" || d.Next() != jx.Array {
			return false
		}
		_ = d.Arr(func(d *jx.Decoder) error {
			var b block
			switch b.read(d); string(b.typ.Bytes()) {
			case "text":
				if text := b.quoted(); text != nil {
					texts = append(texts, text)
				}
			case "image", "document":
				attachments = append(attachments, b.attachment())
			}
			return nil
		})
		return true
	})
	return join(texts), attachments
}

func (b *block) attachment() relay.Attachment {
	a := relay.Attachment{Kind: b.typ.String(), Name: b.title.String()}
	for name, value := range b.source.Members() {
		switch {
		case string(name) == "media_type":
			a.MediaType = value.String()
		case string(name) == "data" && a.Kind == "image":
			a.Data = value.String()
		}
	}
	return a
}

// deltaOf returns an event_delta's text, and the id of its message.
func deltaOf(event []byte) (text Text, id []byte) {
	var d jx.Decoder
	var eventID scan.Value
	var b block
	d.ResetBytes(event)
	members(&d, func(name []byte) bool {
		if string(name) != "delta" {
			return string(name) == "event_id" && take(&d, &eventID)
		}
		members(&d, func(name []byte) bool {
			if string(name) == "content" {
				b.read(&d)
			}
			return string(name) == "content"
		})
		return true
	})
	return b.quoted(), eventID.Bytes()
}
