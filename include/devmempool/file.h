/* SPDX-License-Identifier: GPL-2.0 */
/* An open node of a region. */
#ifndef _DEVMEMPOOL_FILE_H
#define _DEVMEMPOOL_FILE_H

#include <linux/fs.h>

#include <devmempool/client.h>

/**
 * struct dmp_file - the file's private data
 * @client: its client, or NULL for an observer
 * @region: its region
 * @recorder: its recorder, or NULL; set once
 */
struct dmp_file {
	struct dmp_client *client;
	struct dmp_region *region;
	struct dmp_recorder *recorder;
};

/* file.c */
extern const struct file_operations dmp_file_ops;
int dmp_files_init(void);
void dmp_files_exit(void);

/* mmap.c */
int dmp_mmap(struct file *filp, struct vm_area_struct *vma);

/* ioctl.c */
long dmp_ioctl(struct file *filp, unsigned int cmd, unsigned long arg);

#endif /* _DEVMEMPOOL_FILE_H */
