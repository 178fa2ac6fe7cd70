/* The web console's static files. Tokens live on their origin, so only they may run there. */
#include "common/fs.h"
#include "common/paths.h"
#include "supervisor/gateway/site.h"

#include <stdio.h>
#include <sys/stat.h>
#include <zlib.h>

#define CONSOLE_PATH "/console/"
#define MAX_FILE (16 * MIB)
#define GZIP_WINDOW (16 + MAX_WBITS)

#define PAGE_POLICY                                                                         \
	"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "   \
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
	"require-trusted-types-for 'script'; trusted-types 'none'; frame-src "

struct asset {
	struct asset *next;
	const char *type;
	char name[NAME_MAX + 1], tag[sizeof "W/\"01234567-01234567\""];
	size_t size, packed_size;
	uint8_t bytes[]; /* The file, and then the same as gzip. */
};

static struct asset *assets;

static const char *type_of(const char *name)
{
	static const char *const types[][2] = {
		{ ".html", "text/html; charset=utf-8" },
		{ ".js", "text/javascript; charset=utf-8" },
		{ ".css", "text/css; charset=utf-8" },
		{ ".txt", "text/plain; charset=utf-8" },
		{ ".svg", "image/svg+xml" },
	};

	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		if (streq(strrchr(name, '.') ?: "", types[i][0]))
			return types[i][1];
	return NULL;
}

/* The tag is weak, since it stands for both encodings. */
static bool pack(struct asset *asset, size_t room)
{
	z_stream stream = { .next_in = asset->bytes,
			    .avail_in = (uInt)asset->size,
			    .next_out = asset->bytes + asset->size,
			    .avail_out = (uInt)room };
	bool packed;

	if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY))
		return false;
	packed = deflate(&stream, Z_FINISH) == Z_STREAM_END;
	asset->packed_size = stream.total_out;
	(void)snprintf(asset->tag, sizeof asset->tag, "W/\"%x-%x\"", (unsigned)asset->size,
		       (unsigned)stream.adler);
	return deflateEnd(&stream) == Z_OK && packed;
}

static void load(int folder, const char *name)
{
	auto_close int file = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	auto_free struct asset *asset = NULL;
	struct stat status;
	size_t size, room;

	if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
	    (size = (size_t)status.st_size) > MAX_FILE)
		return;
	room = compressBound(size) + 32; /* That leaves out gzip's longer header. */
	if (!(asset = malloc(sizeof *asset + size + room)))
		return;
	*asset = (struct asset){ assets, type_of(name), .size = size };
	(void)stpcpy(asset->name, name);
	if (fs_read_full(file, asset->bytes, size) != (ssize_t)size || !pack(asset, room))
		return;
	assets = asset;
	asset = NULL;
}

/* The rest of the gateway serves without whatever cannot be read. */
void console_load(void)
{
	DIR *folder = opendir(SHARE_DIR "/console");

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = fs_next(folder));)
		if (type_of(entry->d_name))
			load(dirfd(folder), entry->d_name);
	(void)closedir(folder);
}

bool console_has_path(const char *path)
{
	return streq(path, "/") || streq(path, "/console") || starts_with(path, CONSOLE_PATH);
}

static void add_guards(struct exchange *exchange)
{
	char policy[sizeof PAGE_POLICY + ORIGIN_TEXT] = PAGE_POLICY "'none'";

	site_port_origins(exchange, policy + strlen(PAGE_POLICY));
	exchange_add_header(exchange, "Content-Security-Policy", policy);
	exchange_add_header(exchange, "Referrer-Policy", "no-referrer");
	exchange_add_header(exchange, "Cross-Origin-Opener-Policy", "same-origin");
	exchange_add_header(exchange, "Cross-Origin-Resource-Policy", "same-origin");
}

/* For HEAD and for a 304, the library gives the body's length and leaves out the body. */
static int send_asset(struct exchange *exchange, const struct asset *asset)
{
	const char *known = exchange_header(exchange, "If-None-Match") ?: "";
	const unsigned status = strstr(known, asset->tag + strlen("W/")) ? 304 : 200;

	exchange_add_header(exchange, "ETag", asset->tag);
	exchange_add_header(exchange, "Vary", "Accept-Encoding");
	if (!exchange_lists(exchange, "Accept-Encoding", "gzip"))
		return exchange_reply_lasting(exchange, status, asset->type, asset->bytes,
					      asset->size);
	exchange_add_header(exchange, "Content-Encoding", "gzip");
	return exchange_reply_lasting(exchange, status, asset->type, asset->bytes + asset->size,
				      asset->packed_size);
}

int console_serve(struct exchange *exchange, struct error *err)
{
	const char *name;

	add_guards(exchange);
	if (!streq(exchange->method, "GET") && !streq(exchange->method, "HEAD")) {
		exchange_add_header(exchange, "Allow", "GET, HEAD");
		error_set(err, ERR_INVALID_ARGUMENT,
			  "the console takes only GET, HEAD; /openapi.json lists the API's routes");
		return exchange_reply_error(exchange, 405, err);
	}
	if (!starts_with(exchange->path, CONSOLE_PATH)) {
		exchange_add_header(exchange, "Location", CONSOLE_PATH);
		return exchange_reply(exchange, 302, NULL, "", 0);
	}
	name = exchange->path + strlen(CONSOLE_PATH);
	for (const struct asset *asset = assets; asset; asset = asset->next)
		if (streq(asset->name, *name ? name : "index.html"))
			return send_asset(exchange, asset);
	if (*name)
		return fail(err, ERR_NOT_FOUND, "the console has no such file; open " CONSOLE_PATH);
	return fail(err, ERR_UNAVAILABLE,
		    "the console's files are missing; ask the admin to install Cubby again, and to "
		    "restart cubbyd");
}
