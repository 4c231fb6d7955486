// Package redact makes the user's text fit for errors, logs and pages. [Text] is the
// one place that hides secrets; the rest of the package calls it.
package redact

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

const mask = "xxxxx"

// minFragment is the shortest part of a secret that is recognised out of its place.
// Anything shorter would match innocent text.
const minFragment = 3

var quotedText = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

// Text hides the secrets in a text about peer, such as an error: those in the peer's
// name, and those in any other URL or data source name.
func Text(text, peer string) string {
	if !strings.ContainsAny(text, "@=") && !strings.ContainsAny(peer, "@=") {
		return text
	}
	var h hider
	// It is known where a name ends, and where a quotation does. In running text that is a guess.
	name := h.hide(peer, true)
	if name != peer {
		text = strings.NewReplacer(strconv.Quote(peer), strconv.Quote(name), peer, name).Replace(text)
	}
	if text == name {
		return text
	}
	text = quotedText.ReplaceAllStringFunc(text, func(quoted string) string {
		inner, _ := strconv.Unquote(quoted)
		if strings.HasPrefix(peer, inner) && !strings.HasPrefix(name, inner) {
			return strconv.Quote(name) // url.Parse has cut the name short, at a "#" in its secret
		}
		if hidden := h.hide(inner, true); hidden != inner {
			return strconv.Quote(hidden)
		}
		return quoted
	})
	return h.hideRepeats(h.hide(text, false))
}

// Peer hides the secrets in a peer's name, which may be a URL or a data source name.
func Peer(name string) string { return Text(name, name) }

// MaxQuoted is how many bytes of the user's text an error repeats.
const MaxQuoted = 80

// Quote makes the user's text safe and short enough for an error.
func Quote(text string) string {
	if text = Peer(text); len(text) > MaxQuoted {
		return strconv.Quote(text[:MaxQuoted]) + "..."
	}
	return strconv.Quote(text)
}

// Address is Quote without the user name of a pasted URL either.
func Address(addr string) string {
	if hidden := Peer(addr); strings.Contains(hidden, ":"+mask+"@") {
		return "..." + Quote(hidden[strings.Index(hidden, ":"+mask+"@")+len(":"+mask):])
	}
	return Quote(addr)
}

// Error returns err, unless its text holds a secret. It then returns a stand-in without the
// secret, through which errors.Is and errors.As still reach err. It calls err's Error method.
func Error(err error, peer string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if hidden := Text(text, peer); hidden != text {
		return &hiddenError{hidden, err}
	}
	return err
}

// A hiddenError has no Unwrap, since error reporters print every error of a chain.
type hiddenError struct {
	text     string
	original error
}

func (e *hiddenError) Error() string { return e.text }

func (e *hiddenError) Is(target error) bool { return errors.Is(e.original, target) }

func (e *hiddenError) As(target any) bool { return errors.As(e.original, target) }

// A hider remembers the secrets that it has hidden, and the names that they were in.
type hider struct{ secrets, names []string }

// hide masks the secrets in text. whole says that text is one name and nothing else.
func (h *hider) hide(text string, whole bool) string {
	found := len(h.secrets)
	text = h.mask(text, userPasswords(text, whole))
	text = h.mask(text, parameterValues(text, whole))
	if whole && len(h.secrets) > found {
		h.names = append(h.names, text)
	}
	return text
}

func (h *hider) mask(text string, spans []span) string {
	var b strings.Builder
	done := 0
	for _, s := range spans {
		if secret := text[s.start:s.end]; secret != "" && secret != mask {
			h.secrets = append(h.secrets, strings.Trim(secret, `'"{}`))
			b.WriteString(text[done:s.start] + mask)
			done = s.end
		}
	}
	return b.String() + text[done:]
}

// hideRepeats masks secrets that text repeats out of their place: whole, or in a quoted
// piece, as in url.Parse's `invalid port ":hun" after host`. Words that a name shows
// anyway stay, as for the user postgres with the password postgres.
func (h *hider) hideRepeats(text string) string {
	shown := strings.Join(h.names, " ")
	for _, secret := range h.secrets {
		text = quotedText.ReplaceAllStringFunc(text, func(quoted string) string {
			piece, _ := strconv.Unquote(quoted)
			if len(piece) >= minFragment && strings.Contains(":"+secret, piece) && !strings.Contains(shown, piece) {
				return `"` + mask + `"`
			}
			return quoted
		})
		if len(secret) > minFragment && shown != "" && !strings.Contains(shown, secret) {
			text = maskWord(text, secret)
		}
	}
	return text
}

// maskWord masks word wherever it is not part of a longer one.
func maskWord(text, word string) string {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(text, word)
		if b.WriteString(before); !found {
			return b.String()
		}
		if before != "" && isWordByte(before[len(before)-1]) || after != "" && isWordByte(after[0]) {
			b.WriteString(word)
		} else {
			b.WriteString(mask)
		}
		text = after
	}
}

func isWordByte(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }
