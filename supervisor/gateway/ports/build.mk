$(BUILD)/cubby-gateway: $(call objects,supervisor/bridge.c)
