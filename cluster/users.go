package cluster

// Arrive counts a session of user on this node, and calls done once a send to
// the user would find it.
func (n *Node) Arrive(user string, done func()) {
	n.mu.Lock()
	if n.users[user]++; n.users[user] == 1 {
		n.hooks.userChanged(user, true)
	}
	n.mu.Unlock()
	done()
}

// Depart undoes one Arrive.
func (n *Node) Depart(user string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.users[user]--; n.users[user] == 0 {
		delete(n.users, user)
		n.hooks.userChanged(user, false)
	}
}

// Locate names the nodes that hold a session of user.
func (n *Node) Locate(user string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.users[user] == 0 {
		return nil
	}
	return []string{n.name}
}
