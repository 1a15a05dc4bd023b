package stream

import (
	"time"

	"github.com/agentstream/agentstream/backfill"
)

// CursorWithFloor forges a cursor, as anyone who knows the format can.
func CursorWithFloor(sessionID string, floor time.Time) Cursor {
	return Event{after: position{session: sessionSeed(sessionID), mark: backfill.Mark{Floor: floor.UnixMicro()}}}.Cursor()
}
