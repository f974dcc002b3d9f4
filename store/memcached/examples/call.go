// Calls a Skelf extension through gomemcache: call HOST:PORT ROUTE NAME.FUNCTION ARGUMENTS
package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// call runs the function once, on the server that holds the keys tagged {route}.
func call(client *memcache.Client, route, function string, arguments []byte) ([]byte, error) {
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		return nil, err
	}
	key := fmt.Sprintf("call:{%s}:%x", route, id)
	// After a timeout it is safe to repeat this set, with the same key.
	body := append([]byte(function+"\n"), arguments...)
	if err := client.Set(&memcache.Item{Key: key, Value: body}); err != nil {
		return nil, err
	}
	result, err := client.Get(key)
	if err != nil {
		return nil, err
	}
	status, reply, _ := bytes.Cut(result.Value, []byte("\n"))
	if string(status) != "ok" {
		return nil, fmt.Errorf("%s: %s", status, reply)
	}
	return reply, nil
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: call HOST:PORT ROUTE NAME.FUNCTION ARGUMENTS")
	}
	client := memcache.New(os.Args[1])
	// The set lasts as long as the call.
	client.Timeout = time.Minute
	reply, err := call(client, os.Args[2], os.Args[3], []byte(os.Args[4]))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", reply)
}
