/* What a mount's threads share about its endpoint: the keys, and how it has been doing. */
#pragma once

#include "supervisor/bucket/client.h"

/* Calls that start from now on are signed with this packed Credential, which is copied. */
int upstream_set_credential(ProtobufCBinaryData packed) must_check;

/*
 * Gives a client the newest keys and a vetted endpoint, and counts changes of keys in `generation`.
 * Fails at once while the endpoint is left alone.
 */
int upstream_prepare(struct s3_client *client, unsigned *generation) must_check;

/*
 * Leaves the endpoint alone for as long as was wasted on it, within a limit. One call on a file is
 * several requests, which would otherwise each wait in turn.
 */
void upstream_give_up(int64_t wasted_ms);

/* Notes how a call went. Returns for how many milliseconds none has gone well. */
int64_t upstream_note(bool answered);
