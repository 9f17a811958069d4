package certs

import (
	"crypto/tls"
	"time"
)

const (
	ticketPeriod = 24 * time.Hour
	// oldTicketKeys covers the seven days for which TLS lets a ticket live.
	oldTicketKeys = 7
)

// tickets seals session tickets. Its tls.Configs serve only to hold keys.
type tickets struct {
	keys periodic[*tls.Config]
}

func newTickets(secret string) *tickets {
	t := new(tickets)
	t.keys.length = ticketPeriod
	t.keys.build = func(period int64) *tls.Config {
		var keys [][32]byte
		for p := period; p >= period-oldTicketKeys; p-- {
			keys = append(keys, deriveFor(secret, "session ticket", p))
		}
		// A node whose clock is ahead already seals with the next key.
		keys = append(keys, deriveFor(secret, "session ticket", period+1))
		holder := new(tls.Config)
		holder.SetSessionTicketKeys(keys)
		return holder
	}
	return t
}

func (t *tickets) wrap(conn tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
	return t.keys.current().EncryptTicket(conn, session)
}

func (t *tickets) unwrap(ticket []byte, conn tls.ConnectionState) (*tls.SessionState, error) {
	return t.keys.current().DecryptTicket(ticket, conn)
}
