package exchange

import (
	"net/url"
	"strconv"
	"strings"
)

// WholeNumber reads a query's parameter. It is -1 if that is absent, or is refused.
func WholeNumber(query url.Values, name string) (int, error) {
	text := strings.TrimSpace(query.Get(name))
	if text == "" {
		return -1, nil
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return -1, BadRequest("%q must be a whole number, from 0 up.", name)
	}
	return int(n), nil
}
