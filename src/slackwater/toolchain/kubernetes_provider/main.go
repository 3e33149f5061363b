// Command pulumi-resource-kubernetes serves Pulumi's Kubernetes provider on
// machines that cannot download the released plugin.
package main

import (
	"github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"
	"github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/version"
)

func main() {
	// Only `pulumi import` and code generators read the schema and the mapping.
	provider.Serve("kubernetes", version.Version, []byte(`{"name":"kubernetes"}`), []byte(`{}`))
}
