/*
 * One TCP connection of the sandbox's. flows.c takes its SYN and admission.c judges it; dial.c
 * reaches the far end; flows.c sends the SYN back and accepts it; stream.c carries the bytes.
 */
#pragma once

#include "supervisor/egress/broker.h"
#include "supervisor/egress/greeting.h"
#include "supervisor/egress/packet.h"

#include <sys/queue.h>

#define FLOW_EVENTS (EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET)

/* The sandbox's and the far end's. Also the direction from that side. */
enum side { INNER, OUTER };

enum flow_state { FLOW_FREE, FLOW_DIALLING, FLOW_TUNNELLING, FLOW_ACCEPTING, FLOW_OPEN };

/* What the name in the client's first bytes must be. */
enum scrutiny { ANY_NAME, UNDENIED_NAME, PINNED_NAME };

/* A socket, and the bytes on their way from it to the other. */
struct end {
	struct watch watch;
	struct flow *flow;
	TAILQ_ENTRY(end) turn;
	int pipe[2];
	size_t piped;
	bool queued, readable, urgent;
	bool broken; /* It was reset. */
	bool at_eof, done;
};

/* The client's first bytes, until they are judged and sent. */
struct opening {
	size_t size, released, sent;
	bool judged, partial;
	uint8_t bytes[];
};

struct flow {
	enum flow_state state;
	struct end ends[2];
	LIST_ENTRY(flow) link;
	int64_t deadline;
	struct packet syn;

	char name[NAME_SIZE]; /* By which it was allowed; may be empty. */
	bool host_owns, to_host_port, proxied;
	bool revoked; /* It was refused while it waited for the proxy's address. */
	enum scrutiny scrutiny;

	/* What the client's first bytes were, for when the rules change. */
	enum greeting greeting;
	char asked[NAME_SIZE]; /* With GREETING_NAMED; empty for an address. */
	bool unheld;	       /* They went on with no scrutiny. */
	struct opening *opening;
	unsigned attempt; /* Of dialling; later, of waiting to pass a reset on. */
};

/* flows.c */
void flow_set_deadline(struct flow *flow, int64_t deadline);
void flow_answer(struct flow *flow, enum syn_answer answer); /* Ends the flow, unless it accepts. */
void flow_end(struct flow *flow, bool cleanly);		     /* Otherwise both sides are reset. */
void flow_limit_buffers(int fd);

/* admission.c: these record what they decide. */
bool admission_connect(struct flow *flow);
void admission_datagram(const struct packet *packet);
void admission_note(const struct flow *flow, const char *outcome, const char *reason);
/* Looks at flow->opening, and releases what may go. False if the flow must be reset. */
bool admission_opening(struct flow *flow, bool at_eof);
/* Where nothing is held for scrutiny, notes what the first bytes are, if one look can tell. */
void admission_glance(struct flow *flow);
/* Judges it again, as a new one with the same first bytes would be. False if it must be reset. */
bool admission_review(struct flow *flow);

/* dial.c */
void dial_start(struct flow *flow);
void dial_address(struct flow *flow, const struct address *address, uint16_t port);
int dial_set_options(int fd) must_check;

/* proxy.c */
void proxy_dial(struct flow *flow);
void proxy_unreachable(struct flow *flow);
void proxy_request(struct flow *flow);
void proxy_read_reply(struct flow *flow, bool hung_up);

/* stream.c */
void stream_start(struct flow *flow);
/* Holds the first bytes back, if they need scrutiny and are still to come. */
int stream_hold_opening(struct flow *flow) must_check;
void stream_timeout(struct flow *flow);
void stream_stop(struct flow *flow);
int64_t stream_tick(void);
int64_t stream_last_upload(void);
bool stream_uploaded(const struct flow *flow);
void stream_abandon(struct flow *flow);
