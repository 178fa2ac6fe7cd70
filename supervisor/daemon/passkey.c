/*
 * A pass's secret is a MAC of its id and its sandbox's, followed by a MAC of that and the sandbox's
 * id. The key has a file of its own, so that a copy of the database opens nothing.
 */
#include "common/fs.h"
#include "common/hex.h"
#include "common/paths.h"
#include "supervisor/daemon/log.h"
#include "supervisor/daemon/passes.h"

#include <nettle/hmac.h>
#include <nettle/memops.h>

#define KEY_FILE DAEMON_DIR "/pass.key"
#define KEY_VERSION "1:"
#define KEY_DIGITS 64
#define KEY_SIZE (sizeof KEY_VERSION - 1 + KEY_DIGITS)
#define PROOF_DIGITS 16
#define PROOF_START (TOKEN_SECRET_TEXT - 1 - PROOF_DIGITS)

static struct hmac_sha256_ctx keyed;

static int write_key(const char *key)
{
	auto_close int folder = open(DAEMON_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_close int file = open(KEY_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return file < 0 || fs_write_all(file, key, KEY_SIZE) < 0 || fsync(file) < 0 ? -1
										    : fsync(folder);
}

/* A full disk must not keep the daemon from starting. */
int passkey_load(struct error *err)
{
	auto_close int file = open(KEY_FILE, O_RDONLY | O_CLOEXEC);
	char key[KEY_SIZE + 1] = "";
	const ssize_t size = file < 0 ? -1 : fs_read_full(file, key, sizeof key);

	if (size < 0 && errno != ENOENT)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot read " KEY_FILE
			    ": %m; mend that, or remove it to end all passes");
	if (size != KEY_SIZE || !starts_with(key, KEY_VERSION)) {
		if (hex_draw(stpcpy(key, KEY_VERSION), KEY_DIGITS) < 0)
			return fail(err, ERR_UNAVAILABLE, "cannot draw a key: %m; try again");
		if (write_key(key) < 0)
			log_event(LOG_WARNING, "trouble", NULL,
				  "cannot write " KEY_FILE
				  ": %m; passes will last only until cubbyd restarts");
	}
	hmac_sha256_set_key(&keyed, KEY_DIGITS, (const uint8_t *)key + strlen(KEY_VERSION));
	return 0;
}

/* An id never starts as a secret does, so neither use can stand for the other. */
static void write_mac(const char *text, size_t size, const char *sandbox, char *ret, size_t digits)
{
	struct hmac_sha256_ctx hmac = keyed;
	uint8_t digest[SHA256_DIGEST_SIZE];

	hmac_sha256_update(&hmac, size, (const uint8_t *)text);
	hmac_sha256_update(&hmac, strlen(sandbox), (const uint8_t *)sandbox);
	hmac_sha256_digest(&hmac, sizeof digest, digest);
	hex_format(ret, digest, digits / 2);
}

void passkey_derive(const Token *pass, char ret[TOKEN_SECRET_TEXT])
{
	write_mac(pass->id, strlen(pass->id), pass->sandbox, stpcpy(ret, TOKEN_PREFIX),
		  TOKEN_DIGITS - PROOF_DIGITS);
	write_mac(ret, PROOF_START, pass->sandbox, ret + PROOF_START, PROOF_DIGITS);
}

bool passkey_verify(const char *secret, const char *sandbox)
{
	char proof[PROOF_DIGITS + 1];

	if (strlen(secret) != TOKEN_SECRET_TEXT - 1 || !starts_with(secret, TOKEN_PREFIX))
		return false;
	write_mac(secret, PROOF_START, sandbox, proof, PROOF_DIGITS);
	return memeql_sec(proof, secret + PROOF_START, PROOF_DIGITS);
}
