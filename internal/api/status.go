package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
)

const (
	healthPath = "/healthz"
	readyPath  = "/readyz"
)

// Member is a node of the cluster.
type Member struct {
	Name       string `json:"name"`
	Address    string `json:"address,omitempty" doc:"Where other nodes reach it."`
	State      string `json:"state" enum:"up,draining,unreachable"`
	Self       bool   `json:"self,omitempty" doc:"Whether it is the node that answered."`
	Partitions int    `json:"partitions" doc:"How many of the 1,024 groups of topics it is home to."`
}

// Cluster lists the live nodes.
type Cluster struct {
	Nodes []Member `json:"nodes" nullable:"false"`
}

// Health is the answer to a probe that passes.
type Health struct {
	Status string `json:"status" enum:"ok"`
}

func (a *API) registerStatus(to huma.API) {
	register(to, huma.Operation{
		OperationID: "cluster", Method: http.MethodGet, Path: "/v1/cluster", Summary: "List the live nodes",
	}, func(context.Context, *struct{}) (*answer[Cluster], error) {
		return &answer[Cluster]{Cluster{a.cfg.Members()}}, nil
	})

	keyless := []map[string][]string{{}}
	register(to, huma.Operation{
		OperationID: "health", Method: http.MethodGet, Path: healthPath, Security: keyless, Summary: "Pass while the process runs",
	}, func(context.Context, *struct{}) (*answer[Health], error) {
		return &answer[Health]{Health{"ok"}}, nil
	})
	register(to, huma.Operation{
		OperationID: "ready", Method: http.MethodGet, Path: readyPath, Security: keyless, Summary: "Pass while the node should get traffic",
	}, func(context.Context, *struct{}) (*answer[Health], error) {
		return &answer[Health]{Health{"ok"}}, cmp.Or(context.Cause(a.life), a.cfg.Ready())
	})
}
