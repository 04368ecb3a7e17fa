/* The descriptors of the echo card. */
#ifndef ECHO_ABI_H
#define ECHO_ABI_H

#include <linux/types.h>

#define ECHO_MAX_SGE 6
#define ECHO_MAX_INLINE 96

#define ECHO_SIGNALED 1
#define ECHO_INLINE 2
#define ECHO_IMM 4

enum echo_opcode { ECHO_SEND, ECHO_WRITE, ECHO_READ, ECHO_RECV, ECHO_RECV_WRITE };

enum echo_status {
	ECHO_OK,
	ECHO_FLUSHED,
	ECHO_BAD_LOCAL_KEY,
	ECHO_BAD_REMOTE_KEY,
	ECHO_TOO_LONG,
	ECHO_PEER_FAILED,
	ECHO_PEER_NOT_READY,
	ECHO_NO_PEER,
};

struct echo_sge {
	__le64 addr;
	__le32 len;
	__le32 key;
};

struct echo_wqe {
	__le64 id;
	__u8 opcode;
	__u8 flags;
	__le16 count; /* of SGEs, or of inline bytes */
	__be32 imm;
	struct echo_sge remote;
	union {
		struct echo_sge sge[ECHO_MAX_SGE];
		__u8 data[ECHO_MAX_INLINE];
	};
};

struct echo_cqe {
	__le64 id;
	__le32 qp_num;
	__le32 len;
	__be32 imm;
	__u8 opcode;
	__u8 flags;
	__u8 status;
	__u8 reserved;
};

#endif
