// SPDX-License-Identifier: MIT
// Tells the kernel that the root port in slot 7 leads out of the machine.
DefinitionBlock ("", "SSDT", 2, "DMPOOL", "OUTSIDE", 1)
{
	External (\_SB.PCI0.S38, DeviceObj)

	Name (\_SB.PCI0.S38._DSD, Package ()
	{
		// The properties of externally exposed PCIe root ports
		ToUUID ("EFCC06CC-73AC-4BC3-BFF0-76143807C389"),
		Package ()
		{
			Package () { "ExternalFacingPort", One }
		}
	})
}
