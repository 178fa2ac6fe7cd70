/*
 * A signature is "v1_" and the SHA-256 of PATH:OPERATION:USER:SECRET[:EXPIRY], in base64 with no
 * padding. It need not say whose it is, so each pass may have to be tried.
 */
#include "supervisor/daemon/passes.h"
#include "supervisor/home.h"

#include <inttypes.h>
#include <nettle/base64.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <stdio.h>

#define VERSION "v1_"
#define DIGITS 43
#define TRIES_PER_TURN 256

struct claim {
	struct sha256_ctx start;
	char end[sizeof ":18446744073709551615"];
	const char *digits;
};

static void add_text(struct sha256_ctx *hash, const char *text)
{
	sha256_update(hash, strlen(text), (const uint8_t *)text);
}

static bool is_signer(const struct token *token, const struct claim *claim)
{
	struct sha256_ctx hash = claim->start;
	uint8_t digest[SHA256_DIGEST_SIZE];
	char digits[BASE64_ENCODE_RAW_LENGTH(sizeof digest)];

	if (!token->view->pass || token->view->role != TOKEN__ROLE__AGENT)
		return false;
	add_text(&hash, token->secret);
	add_text(&hash, claim->end);
	sha256_digest(&hash, sizeof digest, digest);
	base64_encode_raw(digits, sizeof digest, digest);
	return memeql_sec(digits, claim->digits, DIGITS);
}

/* Anybody can ask for this, so only one search runs at a time, and it keeps giving way. */
static struct token *search_all(struct call *call, const struct claim *claim)
{
	static struct lock turn;
	struct token *token;
	struct error gone;

	fiber_lock(&turn);
	tokens_bookmark = TAILQ_LAST(&tokens_all, tokens);
	if (call_check_client(call, &gone) < 0)
		tokens_bookmark = NULL;
	for (size_t tries = 1; (token = tokens_bookmark) && !is_signer(token, claim); tries++) {
		tokens_bookmark = TAILQ_PREV(token, tokens, link);
		if (tries % TRIES_PER_TURN == 0)
			fiber_sleep(0);
	}
	fiber_unlock(&turn);
	return token;
}

static struct token *search(struct call *call, const struct claim *claim)
{
	struct token *pass = passes_of(call->request->sandbox);

	if (!*call->request->sandbox)
		return search_all(call, claim);
	while (pass && !is_signer(pass, claim))
		pass = pass->sibling;
	return pass;
}

/* What the call would need a signature for, or NULL if none will do. */
static const char *operation_of(const Call *request)
{
	const char *path = request->signature->path;

	if (request->operation_case == CALL__OPERATION_GET)
		return streq(request->get->path, home_resolve(path)) ? ":read:" : NULL;
	if (request->operation_case == CALL__OPERATION_PUT)
		return !*path || streq(request->put->path, home_resolve(path)) ? ":write:" : NULL;
	return NULL;
}

/* A colon in the user could move where the path ends. */
static bool read_claim(const Call *request, struct claim *ret)
{
	const Signature *signature = request->signature;
	const char *operation = operation_of(request);

	if (!operation || strlen(signature->path) >= PATH_MAX || strchr(request->user, ':') ||
	    !starts_with(signature->value, VERSION) ||
	    strlen(signature->value) != strlen(VERSION) + DIGITS)
		return false;
	*ret = (struct claim){ .digits = signature->value + strlen(VERSION) };
	sha256_init(&ret->start);
	add_text(&ret->start, signature->path);
	add_text(&ret->start, operation);
	add_text(&ret->start, request->user);
	add_text(&ret->start, ":");
	if (signature->expires)
		(void)snprintf(ret->end, sizeof ret->end, ":%" PRIu64, signature->expires);
	return true;
}

struct token *signatures_find(struct call *call, struct error *err)
{
	const uint64_t expires = call->request->signature->expires;
	struct token *pass = NULL;
	struct claim claim;

	if (expires && expires < (uint64_t)time(NULL))
		error_set(err, ERR_UNAUTHENTICATED, "the signature has expired; ask for a new URL");
	else if (!read_claim(call->request, &claim) || !(pass = search(call, &claim)))
		error_set(err, ERR_UNAUTHENTICATED,
			  "the signature is not for this path, operation and user, or its sandbox "
			  "or pass has ended; ask for a new URL");
	return pass;
}
