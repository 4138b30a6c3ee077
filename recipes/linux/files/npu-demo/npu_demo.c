// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The outline of an NPU driver: it binds to a device-tree node, makes a device file and runs jobs.
 * There is no hardware behind it. A job is an int8 matrix product on the CPU.
 *
 * Write a size to /dev/npu-demo to run a job. Read the file for that job's checksum and time.
 */
#include <linux/fs.h>
#include <linux/ktime.h>
#include <linux/miscdevice.h>
#include <linux/mod_devicetable.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/platform_device.h>
#include <linux/sched.h>
#include <linux/slab.h>

#define LARGEST 256

static DEFINE_MUTEX(npu_lock);
static char npu_report[80] = "idle\n";

/* The sum of all elements of the square of a size x size matrix. */
static u32 npu_multiply(const s8 *matrix, unsigned int size)
{
	unsigned int row, column, i;
	u32 checksum = 0;

	for (row = 0; row < size; row++) {
		for (column = 0; column < size; column++)
			for (i = 0; i < size; i++)
				checksum += matrix[row * size + i] * matrix[i * size + column];
		cond_resched();
	}
	return checksum;
}

static ssize_t npu_write(struct file *file, const char __user *text, size_t length, loff_t *position)
{
	unsigned int size, i;
	ktime_t start;
	u32 checksum;
	s8 *matrix;

	if (kstrtouint_from_user(text, length, 10, &size) || !size || size > LARGEST)
		return -EINVAL;
	matrix = kmalloc_array(size, size, GFP_KERNEL);
	if (!matrix)
		return -ENOMEM;
	for (i = 0; i < size * size; i++)
		matrix[i] = i % 101;

	mutex_lock(&npu_lock);
	start = ktime_get();
	checksum = npu_multiply(matrix, size);
	snprintf(npu_report, sizeof(npu_report), "size %u checksum %u took %lld us\n", size, checksum,
		 ktime_us_delta(ktime_get(), start));
	mutex_unlock(&npu_lock);
	kfree(matrix);
	return length;
}

static ssize_t npu_read(struct file *file, char __user *text, size_t length, loff_t *position)
{
	ssize_t count;

	mutex_lock(&npu_lock);
	count = simple_read_from_buffer(text, length, position, npu_report, strlen(npu_report));
	mutex_unlock(&npu_lock);
	return count;
}

static const struct file_operations npu_operations = {
	.owner = THIS_MODULE,
	.read = npu_read,
	.write = npu_write,
};

static struct miscdevice npu_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "npu-demo",
	.fops = &npu_operations,
};

static void npu_release(void *device)
{
	misc_deregister(device);
}

static int npu_probe(struct platform_device *platform)
{
	int error = misc_register(&npu_device);

	return error ?: devm_add_action_or_reset(&platform->dev, npu_release, &npu_device);
}

static const struct of_device_id npu_matches[] = {
	{ .compatible = "boardrig,npu-demo" },
	{}
};
MODULE_DEVICE_TABLE(of, npu_matches);

static struct platform_driver npu_driver = {
	.probe = npu_probe,
	.driver = { .name = "npu-demo", .of_match_table = npu_matches },
};
module_platform_driver(npu_driver);

MODULE_DESCRIPTION("Demonstration NPU driver");
MODULE_LICENSE("Dual MIT/GPL");
