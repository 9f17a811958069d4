package edge

import "github.com/buzz/buzz/internal/monitor"

// Busiest lists the node's busiest topics. They are counted only while this is being called.
func (srv *Server) Busiest() []monitor.TopicRate { return srv.census.Read() }

// countDeliveries adds a batch that is about to be fanned out to the census.
func (sh *shard) countDeliveries(batch []delivery) {
	for _, d := range batch {
		if !isNotice(d.m) {
			sh.srv.census.Count(d.m.Topic, 0, 0, len(d.route.subs))
		}
	}
}
