package databases

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

// cheapVerifier returns what PostgreSQL stores for a password (RFC 5802), with the
// fewest rounds of hashing that lib/pq accepts. Logins take most of the tests' time.
func cheapVerifier(password string) string {
	salt := []byte("sixteen bytes...")
	salted, err := pbkdf2.Key(sha256.New, password, salt, 1000, sha256.Size)
	if err != nil {
		panic(err)
	}
	keyFor := func(purpose string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(purpose))
		return mac.Sum(nil)
	}
	stored, encode := sha256.Sum256(keyFor("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$1000:%s$%s:%s", encode(salt), encode(stored[:]), encode(keyFor("Server Key")))
}
