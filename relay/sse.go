package relay

// EventStream is the media type of server-sent events.
const EventStream = "text/event-stream"

// AppendFrame appends a server-sent event, with an id and data if those are not empty. Neither may have a line break.
func AppendFrame(buf, id, data []byte) []byte {
	if len(id) > 0 {
		buf = append(append(append(buf, "id: "...), id...), '\n')
	}
	if len(data) > 0 {
		buf = append(append(append(buf, "data: "...), data...), '\n')
	}
	return append(buf, '\n')
}
