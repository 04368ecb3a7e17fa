/* Forms that bindgen gets wrong, or that no RDMA header has yet. */
#include <linux/types.h>

enum colour { RED, GREEN = -2 };
typedef enum { OFF, ON } power;
typedef struct { __u16 x; } point, *point_ref;
struct never_defined;

struct keywords { __u8 type, self, gen, in; _Bool flag; enum { INNER = 3 } kind; power power; point at[2][2]; };
struct tight { __u8 a; __u32 b; __u16 c[2]; } __attribute__((packed));
struct half_tight { __u8 a; __be16 b; union { __u16 c; __u8 d; }; __u32 e; } __attribute__((packed, aligned(4)));
struct wide_tight { __u8 a; __u64 b; } __attribute__((packed, aligned(8)));
struct aligned { __u8 a; } __attribute__((aligned(16)));
struct holds_aligned { __u8 a; struct aligned b; } __attribute__((packed));
struct one_packed { __u8 a; __u32 b __attribute__((packed)); __u16 c; };
struct bits { __u8 lead; __u32 a:3, :2, b:12; __s32 c:5; __u32 :0; __u64 d:40; enum colour e:3; _Bool f:1; };
struct grouped { __struct_group(group_head, head, , __u16 a; __u8 b;); __u32 tail; };
struct flexible { __u32 n; union { __DECLARE_FLEX_ARRAY(__u8, raw); __DECLARE_FLEX_ARRAY(point, points); }; };
union pointers { struct never_defined *p; int (*call)(const char *, ...); __u64 word; };
struct empty {};
struct by_word { unsigned long a; char rest[16 - sizeof(long)]; struct { __u8 x; } list[2]; };
int exported(struct keywords *type, point_ref, __u8 mac[6]);
