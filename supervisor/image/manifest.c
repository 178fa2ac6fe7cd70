#include "supervisor/image/manifest.h"

#include "common/fs.h"
#include "supervisor/image/feed.h"

#include <jansson.h>
#include <stdio.h>

#define MAX_INDEXES 4 /* One inside another. */
#define auto_json __attribute__((cleanup(json_decrefp)))
#define refuse(err, ...) fail(err, ERR_INVALID_ARGUMENT, __VA_ARGS__)

struct reading {
	struct job *job;
	int folder;
	struct manifest *manifest;
	struct arena *arena;
	Image *image;
};

/* A file of the image's, and what is claimed of it. */
struct blob {
	const char *path;
	const char *digest; /* May be "". */
	json_int_t size;    /* May be -1. */
};

static const char *text_of(const json_t *value)
{
	return json_is_string(value) ? json_string_value(value) : "";
}

static const char *text_at(const json_t *object, const char *key)
{
	return text_of(json_object_get(object, key));
}

/* `docker save` links one layer's file to another's. */
static int open_blob(const struct reading *reading, const struct blob *blob, uint64_t *ret_size,
		     struct error *err)
{
	auto_close int fd = fs_open(reading->folder, blob->path, O_RDONLY | O_NONBLOCK, 0,
				    RESOLVE_BENEATH | RESOLVE_NO_XDEV);
	struct stat status;

	if (fd < 0 && errno == EXDEV)
		return refuse(err, QUOTED " leads out of the image", blob->path);
	if (fd < 0 || fstat(fd, &status) < 0)
		return refuse(err, "cannot open its " QUOTED ": %m", blob->path);
	if (!S_ISREG(status.st_mode))
		return refuse(err, "its " QUOTED " is not a file", blob->path);
	if (blob->size >= 0 && status.st_size != blob->size)
		return refuse(err,
			      "its " QUOTED " is cut short or corrupt: it has %jd bytes, not %jd",
			      blob->path, (intmax_t)status.st_size, (intmax_t)blob->size);
	*ret_size = (uint64_t)status.st_size;
	return take_fd(&fd);
}

static int load(const struct reading *reading, const struct blob *blob, json_t **ret,
		char ret_digest[SHA256_TEXT], struct error *err)
{
	auto_file_digest struct file_digest digest = { 0 };
	uint64_t size = 0;
	auto_close int fd = open_blob(reading, blob, &size, err);
	auto_free char *text = NULL;
	json_error_t fault;

	if (fd < 0)
		return -1;
	if (size > IMAGE_MAX_DOCUMENT)
		return fail(err, ERR_IMPORT_TOO_LARGE, "its " QUOTED " is larger than %d MiB",
			    blob->path, (int)(IMAGE_MAX_DOCUMENT / MIB));
	text = malloc(size + 1);
	if (!text || fs_read_full(fd, text, size) != (ssize_t)size)
		return entry_fail(err, "read", blob->path);
	if (file_digest_start(&digest, text, size, err) < 0 ||
	    digest_as_text(&digest, ret_digest, err) < 0)
		return -1;
	if (blob->digest[0] && !streq(ret_digest, blob->digest))
		return refuse(err, "its " QUOTED " is corrupt: its content has the digest %s",
			      blob->path, ret_digest);
	*ret = json_loadb(text, size, 0, &fault);
	return *ret ? 0 : refuse(err, "its " QUOTED " is not JSON: %s", blob->path, fault.text);
}

static int check_form(const char *digest, struct error *err)
{
	return is_sha256(digest) ? 0 : refuse(err, QUOTED " is not a SHA-256 digest", digest);
}

static int from_descriptor(const struct reading *reading, const json_t *descriptor,
			   struct blob *ret, struct error *err)
{
	const json_t *size = json_object_get(descriptor, "size");
	const char *digest = text_at(descriptor, "digest");

	if (check_form(digest, err) < 0)
		return -1;
	*ret = (struct blob){
		arena_printf(reading->arena, "blobs/sha256/%s", digest + strlen(SHA256)),
		arena_printf(reading->arena, "%s", digest),
		json_is_integer(size) ? json_integer_value(size) : -1,
	};
	return 0;
}

/* Only its name can give the digest: HEX.json, HEX.tar.gz, sha256:HEX or blobs/sha256/HEX. */
static struct blob from_path(const struct reading *reading, const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *digest;

	name += starts_with(name, SHA256) ? strlen(SHA256) : 0;
	digest = arena_printf(reading->arena, SHA256 "%.*s", (int)strcspn(name, "."), name);
	return (struct blob){ path, is_sha256(digest) ? digest : "", -1 };
}

static int add_layer(const struct reading *reading, const struct blob *blob, struct error *err)
{
	ImageSurvey *survey = &reading->manifest->survey;
	Layer *layer = arena_alloc(reading->arena, sizeof *layer);
	int fd;

	layer__init(layer);
	if (survey->n_blobs == MAX_LAYERS)
		return fail(err, ERR_IMPORT_TOO_LARGE, "it has more than %d layers; flatten it",
			    MAX_LAYERS);
	fd = open_blob(reading, blob, &layer->size, err);
	if (fd < 0)
		return -1;
	reading->manifest->blobs[survey->n_blobs] = fd;
	arena_push(reading->arena, survey->blobs, survey->n_blobs, (char *)blob->digest);
	arena_push(reading->arena, reading->image->layers, reading->image->n_layers, layer);
	return 0;
}

/* In a configuration, or the platform of a descriptor. What is not said suits any host. */
static bool suits_host(const json_t *platform)
{
	const char *os = text_at(platform, "os"), *architecture = text_at(platform, "architecture");

	return (!os[0] || streq(os, "linux")) &&
	       (!architecture[0] || streq(architecture, HOST_ARCHITECTURE));
}

static void add_platform(char *list, size_t size, const json_t *platform)
{
	size_t used = strlen(list);

	(void)snprintf(list + used, size - used, "%s%s/%s", used ? ", " : "",
		       text_at(platform, "os"), text_at(platform, "architecture"));
}

bool manifest_variable_ok(const char *variable)
{
	auto_free char *name = strndup(variable, strcspn(variable, "="));

	return name && rule_variable_ok(name) && variable[strlen(name)] == '=' &&
	       strlen(variable) < VARIABLE_MAX_SIZE;
}

static int read_variables(const struct reading *reading, const json_t *list, struct error *err)
{
	Image *image = reading->image;
	size_t size = 0;

	for (size_t i = 0; i < json_array_size(list); i++) {
		char *variable =
			arena_printf(reading->arena, "%s", text_of(json_array_get(list, i)));

		size += strlen(variable) + 1;
		if (size > IMAGE_MAX_TEXT)
			return fail(err, ERR_IMPORT_TOO_LARGE, "its Env is larger than %d KiB",
				    (int)(IMAGE_MAX_TEXT / KIB));
		if (manifest_variable_ok(variable))
			arena_push(reading->arena, image->variables, image->n_variables, variable);
		else
			job_leave_out(reading->job, strsep(&variable, "="),
				      "a sandbox cannot have this variable");
	}
	return 0;
}

/* After the layers have been added. */
static int read_config(const struct reading *reading, const struct blob *blob, struct error *err)
{
	Image *image = reading->image;
	auto_json json_t *config = NULL;
	const json_t *diff_ids;
	char platform[256] = "";

	image->digest = arena_alloc(reading->arena, SHA256_TEXT);
	if (load(reading, blob, &config, image->digest, err) < 0)
		return -1;
	add_platform(platform, sizeof platform, config);
	if (!suits_host(config))
		return wrong_platform(platform, err);
	reading->manifest->survey.names_architecture = text_at(config, "architecture")[0] != '\0';
	diff_ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
	if (image->n_layers == 0)
		return refuse(err, "its manifest lists no layers");
	if (json_array_size(diff_ids) != image->n_layers)
		return refuse(err, "its manifest lists %zu layers, and its configuration %zu",
			      image->n_layers, json_array_size(diff_ids));
	for (size_t i = 0; i < image->n_layers; i++) {
		image->layers[i]->digest =
			arena_printf(reading->arena, "%s", text_of(json_array_get(diff_ids, i)));
		if (check_form(image->layers[i]->digest, err) < 0)
			return -1;
	}
	return read_variables(reading, json_object_get(json_object_get(config, "config"), "Env"),
			      err);
}

static int too_many_images(struct error *err)
{
	return refuse(err,
		      "it holds more than one image; save only one, or copy one out with skopeo");
}

static bool is_attestation(const json_t *descriptor)
{
	return text_at(json_object_get(descriptor, "annotations"),
		       "vnd.docker.reference.type")[0] ||
	       streq(text_at(json_object_get(descriptor, "platform"), "os"), "unknown");
}

/* Not every processor can run a later variant, so the plainest is best. */
static unsigned rank_of(const json_t *platform)
{
	const char *variant = text_at(platform, "variant");

	return !variant[0] || streq(variant, "v1") || streq(variant, "v8") ? 2 : 1;
}

/* An inner index lists forms of one image. The layout's own may list different ones. */
static const json_t *choose(const json_t *list, bool is_outermost, struct error *err)
{
	const json_t *best = NULL;
	unsigned best_rank = 0;
	char others[256] = "";
	bool tied = false;

	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *one = json_array_get(list, i);
		const json_t *platform = json_object_get(one, "platform");

		if (is_attestation(one))
			continue;
		if (!suits_host(platform)) {
			add_platform(others, sizeof others, platform);
		} else if (rank_of(platform) > best_rank) {
			best = one;
			best_rank = rank_of(platform);
			tied = false;
		} else if (rank_of(platform) == best_rank) {
			tied |= !streq(text_at(one, "digest"), text_at(best, "digest"));
		}
	}
	if (best && !(tied && is_outermost))
		return best;
	(void)(best	   ? too_many_images(err)
	       : others[0] ? wrong_platform(others, err)
			   : refuse(err, "its index lists no image"));
	return NULL;
}

static int read_oci_manifest(const struct reading *reading, const json_t *document,
			     struct error *err)
{
	const json_t *layers = json_object_get(document, "layers");
	struct blob blob;

	for (size_t i = 0; i < json_array_size(layers); i++)
		if (from_descriptor(reading, json_array_get(layers, i), &blob, err) < 0 ||
		    add_layer(reading, &blob, err) < 0)
			return -1;
	if (from_descriptor(reading, json_object_get(document, "config"), &blob, err) < 0)
		return -1;
	return read_config(reading, &blob, err);
}

static int read_oci(const struct reading *reading, const json_t *document, unsigned depth,
		    struct error *err)
{
	const json_t *list = json_object_get(document, "manifests"), *chosen;
	auto_json json_t *next = NULL;
	char digest[SHA256_TEXT];
	struct blob blob;

	if (!list && depth > 0)
		return read_oci_manifest(reading, document, err);
	if (depth == MAX_INDEXES)
		return refuse(err, "its indexes are nested more than %d deep", MAX_INDEXES);
	chosen = choose(list, depth == 0, err);
	if (!chosen || from_descriptor(reading, chosen, &blob, err) < 0 ||
	    load(reading, &blob, &next, digest, err) < 0)
		return -1;
	return read_oci(reading, next, depth + 1, err);
}

static int read_saved(const struct reading *reading, struct error *err)
{
	struct blob blob = { "manifest.json", "", -1 };
	auto_json json_t *list = NULL;
	const json_t *first, *layers;
	char digest[SHA256_TEXT];

	if (load(reading, &blob, &list, digest, err) < 0)
		return -1;
	if (json_array_size(list) != 1)
		return json_array_size(list) ? too_many_images(err)
					     : refuse(err, "its manifest.json lists no image");
	first = json_array_get(list, 0);
	layers = json_object_get(first, "Layers");
	for (size_t i = 0; i < json_array_size(layers); i++) {
		blob = from_path(reading, text_of(json_array_get(layers, i)));
		if (add_layer(reading, &blob, err) < 0)
			return -1;
	}
	blob = from_path(reading, text_at(first, "Config"));
	return read_config(reading, &blob, err);
}

static bool has(const struct reading *reading, const char *name)
{
	struct stat status;

	return fstatat(reading->folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Since Docker 25 a saved image is both, though the index is empty if the image had no tag. */
static int read_layout(const struct reading *reading, struct error *err)
{
	auto_json json_t *index = NULL;
	char digest[SHA256_TEXT];

	if (load(reading, &(struct blob){ "index.json", "", -1 }, &index, digest, err) < 0)
		return -1;
	if (json_array_size(json_object_get(index, "manifests")) == 0 &&
	    has(reading, "manifest.json"))
		return read_saved(reading, err);
	return read_oci(reading, index, 0, err);
}

int manifest_read(struct job *job, int folder, struct manifest *manifest, struct error *err)
{
	const struct reading reading = { job, folder, manifest, &manifest->arena,
					 arena_alloc(&manifest->arena, sizeof(Image)) };

	image__init(reading.image);
	image_survey__init(&manifest->survey);
	manifest->survey.image = reading.image;
	/* A system may have a manifest.json of its own, and a layout that lacks a file is no
	 * system. */
	if (has(&reading, "bin") || has(&reading, "usr") || has(&reading, "etc"))
		return 0;
	if (has(&reading, "oci-layout") || has(&reading, "index.json"))
		return read_layout(&reading, err);
	if (has(&reading, "manifest.json") || has(&reading, "repositories"))
		return read_saved(&reading, err);
	return has(&reading, "blobs") ? read_layout(&reading, err) : 0;
}

void manifest_done(struct manifest *manifest)
{
	while (manifest->survey.n_blobs > 0)
		close_owned(&manifest->blobs[--manifest->survey.n_blobs]);
	arena_done(&manifest->arena);
}
