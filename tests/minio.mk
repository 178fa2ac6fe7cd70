# The S3 server for the tests of buckets, which Debian does not have. The rigs have no network.
test test-e2e test-v2 bench: $(BUILD)/minio

$(BUILD)/minio:
	@mkdir -p $(@D)
	@set -e; if found=$$(command -v minio); then cp "$$found" $@; \
	elif command -v micromamba >/dev/null; then \
		echo 'Installing: minio-server'; rm -rf $@.env; \
		micromamba create -q -y -p $(abspath $@.env) -c conda-forge minio-server >/dev/null; \
		cp $@.env/bin/minio $@; rm -rf $@.env; \
	else \
		echo 'cubby: the tests need MinIO; put `minio` on PATH, or `micromamba`, with which' \
			'it is installed from conda-forge, or copy the program to $@' >&2; exit 1; \
	fi
