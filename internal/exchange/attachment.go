package exchange

import (
	"cmp"
	"encoding/base64"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agentstream/agentstream/relay"
	"github.com/agentstream/agentstream/stream"
)

const maxAttachments = 20

// Message makes an input of what a client has sent, or says what is wrong with that. It takes PNG, JPEG,
// GIF and WebP images, PDFs, and text in UTF-8.
func (x *Exchange) Message(text string, attachments []relay.Attachment) (stream.Input, error) {
	o, tooLarge := &x.endpoint.opts, http.StatusRequestEntityTooLarge
	switch {
	case len(attachments) == 0 && strings.TrimSpace(text) == "":
		return stream.Input{}, BadRequest("The message is empty.")
	case len(attachments) > 0 && o.MaxAttachments == 0:
		return stream.Input{}, Refuse(http.StatusForbidden, "This endpoint takes no attachments.")
	case len(attachments) > maxAttachments:
		return stream.Input{}, Refuse(tooLarge, "A message may have %d attachments.", maxAttachments)
	case strings.TrimSpace(text) == "":
		text = ""
	}
	all, total := make([]stream.Attachment, len(attachments)), int64(0)
	for i, a := range attachments {
		data, err := base64.StdEncoding.DecodeString(a.Data)
		if total += int64(len(data)); total > o.MaxAttachments {
			return stream.Input{}, Refuse(tooLarge, "The attachments are over %d bytes.", o.MaxAttachments)
		}
		problem := `has "data" that is not base64`
		if err == nil {
			all[i], problem = decoded(&a, data)
		}
		if problem != "" {
			return stream.Input{}, BadRequest("The attachment %.100q %s.", cmp.Or(a.Name, strconv.Itoa(i+1)), problem)
		}
	}
	return stream.Message(text, all...), nil
}

// decoded returns the attachment that has some data, or else what keeps it from being sent.
func decoded(a *relay.Attachment, data []byte) (_ stream.Attachment, problem string) {
	mediaType, _, _ := mime.ParseMediaType(a.MediaType)
	isText := strings.HasPrefix(mediaType, "text/") || mediaType == "application/json"
	switch {
	case len(data) == 0:
		return stream.Attachment{}, "is empty"
	case isText && !utf8.Valid(data):
		return stream.Attachment{}, "is not text in UTF-8"
	case isText:
		return stream.Document("text/plain", data).Titled(a.Name), ""
	}
	switch mediaType {
	case "application/pdf":
		return stream.Document(mediaType, data).Titled(a.Name), ""
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		return stream.Image(mediaType, data), ""
	}
	return stream.Attachment{}, "is not of a type that the agent takes: PNG, JPEG, GIF, WebP, PDF or text"
}
