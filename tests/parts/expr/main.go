// Evaluates an Argo Rollouts condition on a JSON result, with the library that Argo uses.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/expr-lang/expr"
)

func main() {
	var result any
	if err := json.NewDecoder(os.Stdin).Decode(&result); err != nil {
		log.Fatal(err)
	}
	holds, err := expr.Eval(os.Args[1], map[string]any{"result": result})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(holds)
}
