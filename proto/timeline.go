package proto

import "strings"

// TimelineMethod is the request by which a session reads its user's timeline.
const TimelineMethod = "timeline"

const homeTopic = "$home"

// HomeTopic is what a session subscribes to for its user's timeline over a
// graph, or over the default one if graph is empty.
func HomeTopic(graph string) string {
	if graph == "" {
		return homeTopic
	}
	return homeTopic + "." + graph
}

// TopicGraph undoes HomeTopic.
func TopicGraph(topic string) (graph string, ok bool) {
	first, graph, _ := strings.Cut(topic, ".")
	return graph, first == homeTopic
}
