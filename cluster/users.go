package cluster

// Arrive counts a session of user on this node, and calls done once a send to
// the user would find it.
func (n *Node) Arrive(user string, done func()) { n.do(func(c *core) { c.arrive(user, done) }) }

// Depart undoes one Arrive.
func (n *Node) Depart(user string) { n.do(func(c *core) { c.depart(spot{user: user}) }) }

// Enter counts a session of user as being in a topic.
func (n *Node) Enter(topic, user, info string) {
	n.do(func(c *core) { c.count(spot{user, topic}, info, 1) })
}

// Exit undoes one Enter.
func (n *Node) Exit(topic, user string) { n.do(func(c *core) { c.depart(spot{user, topic}) }) }

// Locate names, from memory, the nodes that hold a session of user.
func (n *Node) Locate(user string) []string {
	defer n.unlock()
	return n.lock().locate(user)
}
