#include "supervisor/image/examine.h"

#include "common/fs.h"

#include <endian.h>
#include <stdio.h>

/* The first of these that is an ELF file decides. */
static const char *const programs[] = {
	"bin/sh", "usr/bin/sh", "bin/bash", "usr/bin/env", "bin/busybox", "bin/ls", "sbin/init",
};

static const struct {
	unsigned machine;
	const char *name;
} machines[] = {
	{ EM_X86_64, "amd64" }, { EM_AARCH64, "arm64" }, { EM_386, "386" },   { EM_ARM, "arm" },
	{ EM_RISCV, "riscv" },	{ EM_PPC64, "ppc64" },	 { EM_S390, "s390" }, { EM_MIPS, "mips" },
};

static int judge(const Elf32_Ehdr *header, const char *path, struct error *err)
{
	bool little = header->e_ident[EI_DATA] == ELFDATA2LSB;
	bool wide = header->e_ident[EI_CLASS] == ELFCLASS64;
	unsigned machine = little ? le16toh(header->e_machine) : be16toh(header->e_machine);
	const char *name = "another processor";
	char platform[128];

	if (machine == HOST_MACHINE && little && wide)
		return 0;
	for (size_t i = 0; i < ARRAY_LEN(machines); i++)
		if (machines[i].machine == machine)
			name = machines[i].name;
	(void)snprintf(platform, sizeof platform, "%s (%d-bit, going by /%s)", name, wide ? 64 : 32,
		       path);
	return wrong_platform(platform, err);
}

int examine_architecture(const struct stack *stack, struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
		auto_close int fd = stack_open(stack, programs[i]);
		Elf32_Ehdr header; /* Both kinds start alike. */
		ssize_t size = fd < 0 ? -1 : fs_read_full(fd, &header, sizeof header);

		if (size < 0 && !stack_missed())
			return entry_fail(err, "read", programs[i]);
		if (size == sizeof header && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0)
			return judge(&header, programs[i], err);
	}
	return 0;
}

static int read_text(const struct stack *stack, struct arena *arena, const char *path, char **ret,
		     struct error *err)
{
	auto_close int fd = stack_open(stack, path);
	char *text = arena_alloc(arena, IMAGE_MAX_TEXT + 1);
	ssize_t size = fd < 0 ? -1 : fs_read_full(fd, text, IMAGE_MAX_TEXT + 1);

	if (size < 0 && !stack_missed())
		return entry_fail(err, "read", path);
	if (size > (ssize_t)IMAGE_MAX_TEXT)
		return fail(err, ERR_IMPORT_TOO_LARGE, "its /%s is larger than %d KiB", path,
			    (int)(IMAGE_MAX_TEXT / KIB));
	*ret = text;
	return 0;
}

int examine_accounts(const struct stack *stack, struct arena *arena, Image *image,
		     struct error *err)
{
	return read_text(stack, arena, "etc/passwd", &image->passwd, err) < 0
		       ? -1
		       : read_text(stack, arena, "etc/group", &image->group, err);
}
