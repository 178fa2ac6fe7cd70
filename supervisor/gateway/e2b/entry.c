/* A file's entry, in E2B's form. */
#include "supervisor/gateway/e2b/files.h"

#include <inttypes.h>
#include <sys/stat.h>

#define FOLDER_SIZE 4096 /* The channel gives none, and E2B's clients expect one. */

/* Adds the parts of `path` to an absolute path, which is "" for the root. What is too long is cut.
 */
static void descend(char *full, size_t room, const char *path)
{
	if (*path == '/')
		*full = '\0';
	for (size_t length; *path; path += length + (path[length] == '/')) {
		const size_t used = strlen(full);

		length = strcspn(path, "/");
		if (length == 2 && starts_with(path, ".."))
			*(strrchr(full, '/') ?: full) = '\0';
		else if (length > 1 || (length == 1 && *path != '.'))
			(void)snprintf(full + used, room - used, "/%.*s", (int)length, path);
	}
}

/* The entry's own path; or with `link`, where that leads from the entry's folder. */
static void add_path(struct json_object *object, const char *key, const Sandbox *sandbox,
		     const FileEntry *entry, const char *link)
{
	char full[8 * PATH_MAX]; /* Each U+FFFD takes three bytes. */

	*full = '\0';
	descend(full, sizeof full, sandbox->environment->workdir);
	descend(full, sizeof full, entry->path);
	if (link) {
		descend(full, sizeof full, "..");
		descend(full, sizeof full, link);
	}
	json_add_string(object, key, *full ? full : "/");
}

static void add_metadata(struct json_object *object, FileAttribute *const *attributes, size_t count)
{
	FILE *out = object->out;
	bool begun = false;

	for (size_t i = 0; i < count; i++) {
		const FileAttribute *attribute = attributes[i];

		if (!starts_with(attribute->key, E2B_ATTRIBUTE))
			continue;
		if (!begun)
			json_add_key(object, "metadata");
		(void)fputc(begun ? ',' : '{', out);
		begun = true;
		json_print_string(out, attribute->key + strlen(E2B_ATTRIBUTE));
		(void)fputs(": \"", out);
		json_print_escaped(out, (const char *)attribute->value.data, attribute->value.len);
		(void)fputc('"', out);
	}
	if (begun)
		(void)fputc('}', out);
}

struct json_object e2b_begin_entry(FILE *out, const Sandbox *sandbox, const FileEntry *entry,
				   FileAttribute *const *attributes, size_t count)
{
	struct json_object object = json_begin(out);

	json_add_string(&object, "name", entry->name);
	add_path(&object, "path", sandbox, entry, NULL);
	add_metadata(&object, attributes, count);
	return object;
}

/* As Go writes a mode: a letter for the type and each special bit, or else a dash; then rwx. */
static void add_permissions(struct json_object *object, const FileEntry *entry)
{
	const bool marks[] = { entry->type == FILE_ENTRY__TYPE__FOLDER,
			       entry->type == FILE_ENTRY__TYPE__LINK,
			       entry->mode & S_ISUID,
			       entry->mode & S_ISGID,
			       entry->mode & S_ISVTX,
			       entry->type == FILE_ENTRY__TYPE__OTHER };
	char text[sizeof "dLugt?rwxrwxrwx"], *end = text;

	for (size_t i = 0; i < ARRAY_LEN(marks); i++)
		if (marks[i])
			*end++ = "dLugt?"[i];
	if (end == text)
		*end++ = '-';
	for (unsigned i = 0; i < 9; i++)
		*end++ = "rwx-"[entry->mode & (S_IRUSR >> i) ? i % 3 : 3];
	*end = '\0';
	json_add_string(object, "permissions", text);
}

/* The sandbox's user has a group of the same name and id. */
static void add_id(struct json_object *object, const char *key, const Sandbox *sandbox, uint32_t id)
{
	const Environment *environment = sandbox->environment;
	char number[16];

	(void)snprintf(number, sizeof number, "%" PRIu32, id);
	json_add_string(object, key,
			id == environment->uid ? environment->user
			: id == 0	       ? "root"
					       : number);
}

void e2b_print_entry(FILE *out, const Sandbox *sandbox, const FileEntry *entry)
{
	static const char *const types[] = {
		[FILE_ENTRY__TYPE__FILE] = "FILE_TYPE_FILE",
		[FILE_ENTRY__TYPE__FOLDER] = "FILE_TYPE_DIRECTORY",
		[FILE_ENTRY__TYPE__LINK] = "FILE_TYPE_SYMLINK",
	};
	const FileDetail *detail = entry->detail ?: &(FileDetail)FILE_DETAIL__INIT;
	struct json_object object =
		e2b_begin_entry(out, sandbox, entry, detail->attributes, detail->n_attributes);
	char time[TIME_TEXT];

	if ((size_t)entry->type < ARRAY_LEN(types))
		json_add_string(&object, "type", types[entry->type]);
	(void)fprintf(out, ", \"size\": \"%" PRIu64 "\", \"mode\": %" PRIu32,
		      entry->type == FILE_ENTRY__TYPE__FOLDER ? FOLDER_SIZE : entry->size,
		      entry->mode & ACCESSPERMS);
	add_permissions(&object, entry);
	add_id(&object, "owner", sandbox, detail->uid);
	add_id(&object, "group", sandbox, detail->gid);
	json_add_string(&object, "modifiedTime", json_format_time(entry->modified_ns, true, time));
	if (entry->type == FILE_ENTRY__TYPE__LINK)
		add_path(&object, "symlinkTarget", sandbox, entry, entry->link_target);
	json_end(&object);
}
