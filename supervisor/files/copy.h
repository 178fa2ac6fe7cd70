/* `cubby-files copy`: empties folders and copies trees, like `cp -a`, for snapshots and forks. */
#pragma once

#include "proto/frame.h"
#include "supervisor/files/job.h"

/* Nothing else may change the folders meanwhile. After a failure they are left as they are. */
int copy_folders(const struct job *job, const FilesCopy *request, const struct frame_fds *folders,
		 struct error *err) must_check;
