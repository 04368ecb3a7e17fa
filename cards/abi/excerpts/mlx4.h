#include "kernel.h"
#include <linux/mlx4/device.h>
#include <linux/mlx4/cmd.h>
#include <linux/mlx4/cq.h>
#include <linux/mlx4/qp.h>
#include <mlx4.h>
#include <fw.h>
