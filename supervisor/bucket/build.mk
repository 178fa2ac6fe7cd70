include supervisor/remote/reach.mk
BUCKET_LIBS := $(REACH_LIBS) -lhttp_parser
PROGRAMS += $(BUILD)/cubby-bucket $(BUILD)/cubby-s3fs.so
ALL_LIBS += $(BUCKET_LIBS)

$(BUILD)/cubby-bucket: LIBS := $(BUCKET_LIBS)
$(BUILD)/cubby-bucket: LINKAGE := -pie
$(BUILD)/cubby-bucket: $(call objects,$(BASE) $(wildcard supervisor/bucket/*.c) $(REACH_SOURCES) \
	common/process.c)

$(BUILD)/cubby-s3fs.so: HARDENING += -fPIC
$(BUILD)/cubby-s3fs.so: LINKAGE := -shared
$(BUILD)/cubby-s3fs.so: $(call objects,supervisor/bucket/shim/main.c)
