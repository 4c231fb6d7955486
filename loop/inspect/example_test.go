package inspect_test

import (
	"context"
	"log"
	"net/http"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/inspect"
)

func ExampleHandler() {
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(context.Background())

	private := http.NewServeMux()
	private.Handle("/debug/berth", inspect.Handler(l))
	log.Fatal(http.ListenAndServe("127.0.0.1:6060", private))
}
