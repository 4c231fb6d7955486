package redact

import (
	"regexp"
	"strconv"
	"strings"
)

var wordWithUser = regexp.MustCompile(`\S+@`)

// Text hides the passwords in a longer text about peer, such as an error: that in
// the peer's name, quoted or not, and those in any other address.
func Text(text, peer string) string {
	if hidden := Peer(peer); hidden != peer {
		text = strings.NewReplacer(strconv.Quote(peer), strconv.Quote(hidden), peer, hidden).Replace(text)
	}
	text = passwordParameter.ReplaceAllString(text, "${1}xxxxx")
	return wordWithUser.ReplaceAllStringFunc(text, Peer)
}
