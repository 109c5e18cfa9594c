// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * For tests: write one of your addresses to the parameter, and read back how its
 * page is mapped. Emulation has no caches, so nothing else would tell.
 */
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/module.h>

#ifdef CONFIG_ARM64
#define TYPE_BITS	PTE_ATTRINDX_MASK
#elif defined(CONFIG_ARM)
#define TYPE_BITS	L_PTE_MT_MASK
#else
#define TYPE_BITS	_PAGE_CACHE_MASK
#endif

static const char *answer = "unasked";

static const char *type_at(struct mm_struct *mm, unsigned long address)
{
	p4d_t *p4d = p4d_offset(pgd_offset(mm, address), address);
	pmd_t *pmd = pmd_offset(pud_offset(p4d, address), address);
	pte_t *table, pte;
	pteval_t type;

	if (pmd_none(*pmd) || pmd_leaf(*pmd))
		return "absent";
	/* The table may lie in highmem. */
	table = kmap_local_page(pmd_page(*pmd));
	pte = table[pte_index(address)];
	kunmap_local(table);
	if (!pte_present(pte))
		return "absent";
	type = pte_val(pte) & TYPE_BITS;
	if (type == (pgprot_val(PAGE_SHARED) & TYPE_BITS))
		return "cached";
	if (type == (pgprot_val(pgprot_writecombine(PAGE_SHARED)) & TYPE_BITS))
		return "combined";
	return "other";
}

static int ask(const char *text, const struct kernel_param *param)
{
	unsigned long address;
	char byte;

	/* Reading it shows that the upper levels of the page table are there. */
	if (kstrtoul(text, 0, &address) || get_user(byte, (char __user *)address))
		return -EINVAL;
	mmap_read_lock(current->mm);
	answer = type_at(current->mm, address);
	mmap_read_unlock(current->mm);
	return 0;
}

static int tell(char *text, const struct kernel_param *param)
{
	return sprintf(text, "%s\n", answer);
}

static const struct kernel_param_ops ops = { .set = ask, .get = tell };
module_param_cb(address, &ops, NULL, 0600);

MODULE_DESCRIPTION("Tells a test the memory type of one of its pages");
MODULE_LICENSE("Dual MIT/GPL");
