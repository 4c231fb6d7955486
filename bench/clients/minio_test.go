package clients

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/berth/berth/loop/httppool"
)

// oneObject is an S3 server that holds the last object that it was given.
func oneObject() http.HandlerFunc {
	var (
		object   []byte
		encoding string
	)
	return func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("ETag", `"0"`)
		if req.Method == http.MethodPut {
			object, _ = io.ReadAll(req.Body)
			encoding = req.Header.Get("Content-Encoding")
			return
		}
		w.Header().Set("Content-Encoding", encoding)
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.Write(object)
	}
}

func TestMinioGetsACompressedObjectAsItWasStored(t *testing.T) {
	var stored bytes.Buffer
	compressor := gzip.NewWriter(&stored)
	io.WriteString(compressor, "the object's text")
	check(t, compressor.Close())

	s, l := newServer(t, oneObject()), startLoop(t, 1)
	s.StartTLS()
	settings, err := minio.DefaultTransport(true)
	check(t, err)
	settings.TLSClientConfig.RootCAs = s.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	client, err := minio.New(s.Listener.Addr().String(), &minio.Options{
		Creds: credentials.NewStaticV4("user", "password", ""), Region: "test", Secure: true,
		Transport: httppool.NewTransport(l, httppool.WithSettings(settings)),
	})
	check(t, err)

	_, err = client.PutObject(t.Context(), "bucket", "key", bytes.NewReader(stored.Bytes()), int64(stored.Len()), minio.PutObjectOptions{ContentEncoding: "gzip"})
	check(t, err)
	object, err := client.GetObject(t.Context(), "bucket", "key", minio.GetObjectOptions{})
	check(t, err)
	defer object.Close()
	got, err := io.ReadAll(object)
	check(t, err)
	if dials := stats(t, l).Dials; !bytes.Equal(got, stored.Bytes()) || dials != 1 {
		t.Errorf("stored %q, and got %q after %d dials", stored.Bytes(), got, dials)
	}
}
