# What a program that uses reach.h is linked from.
REACH_LIBS := -lcurl -lssl -lcrypto -lcares -lseccomp -lcap-ng
REACH_SOURCES := common/caps.c supervisor/allowlist.c supervisor/sandbox/url.c \
	$(addprefix policy/,addresses.c names.c verdict.c) \
	$(addprefix supervisor/egress/,dns.c endpoint.c resolvers.c routes.c) \
	$(addprefix supervisor/remote/,host_files.c locate.c origin.c reach.c reach_confine.c trust.c)
