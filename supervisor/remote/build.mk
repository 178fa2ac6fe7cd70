include supervisor/remote/reach.mk
ALL_LIBS += $(REACH_LIBS)
