      *> The queue calls of <atmiq.h>, for GnuCOBOL in fixed or free
      *> format. That header describes each field. Names that go to
      *> a call end with X"00", as Z"ORDERS" does. Start a message
      *> with MOVE LOW-VALUES TO ATMIQ-MESSAGE.
       01  ATMIQ-MESSAGE.
           05  ATMIQ-DATA              USAGE POINTER.
           05  ATMIQ-LENGTH            BINARY-DOUBLE UNSIGNED.
           05  ATMIQ-BUFFER-TYPE       PIC X(16).
           05  ATMIQ-ID                PIC X(32).
           05  ATMIQ-CORRID            PIC X(32).
           05  ATMIQ-REPLY-QUEUE       PIC X(128).
           05  ATMIQ-FAILURE-QUEUE     PIC X(128).
           05  ATMIQ-SENDER            PIC X(96).
           05  ATMIQ-OPTIONS           BINARY-LONG UNSIGNED.
           05  ATMIQ-PRIORITY          BINARY-LONG.
           05  ATMIQ-DURABILITY        BINARY-LONG.
           05  ATMIQ-REPLY-DURABILITY  BINARY-LONG.
           05  ATMIQ-USER-CODE         BINARY-DOUBLE.
           05  ATMIQ-APP-KEY           BINARY-DOUBLE.
           05  ATMIQ-DELAY             BINARY-DOUBLE.
           05  ATMIQ-NOT-BEFORE        BINARY-DOUBLE.
           05  ATMIQ-LIFETIME          BINARY-DOUBLE.
           05  ATMIQ-EXPIRES-AT        BINARY-DOUBLE.
           05  ATMIQ-ENQUEUED-AT       BINARY-DOUBLE.
           05  ATMIQ-HEADERS           USAGE POINTER.
           05  ATMIQ-HEADER-COUNT      BINARY-LONG UNSIGNED.
           05  ATMIQ-LONG-CORRID-LENGTH BINARY-LONG UNSIGNED.
           05  ATMIQ-LONG-CORRID       USAGE POINTER.
           05  ATMIQ-GROUP             USAGE POINTER.
           05  ATMIQ-UNIQUE-ID         USAGE POINTER.
           05  ATMIQ-FAILURE-REASON    USAGE POINTER.
           05  ATMIQ-FAILURES          BINARY-DOUBLE.
           05  ATMIQ-RESERVED          PIC X(8).

      *> For RETURNING.
       01  ATMIQ-STATUS                BINARY-LONG.
           88  ATMIQ-OK                VALUE 0.
           88  ATMIQ-INVALID           VALUE -1.
           88  ATMIQ-NO-DAEMON         VALUE -2.
           88  ATMIQ-DENIED            VALUE -3.
           88  ATMIQ-NOT-FOUND         VALUE -4.
           88  ATMIQ-NO-MESSAGE        VALUE -5.
           88  ATMIQ-FULL              VALUE -6.
           88  ATMIQ-TIMED-OUT         VALUE -7.
           88  ATMIQ-INTERRUPTED       VALUE -8.
           88  ATMIQ-ROLLED-BACK       VALUE -9.
           88  ATMIQ-UNKNOWN           VALUE -10.
           88  ATMIQ-FAILED            VALUE -11.
           88  ATMIQ-CONFLICT          VALUE -14.
           88  ATMIQ-BUSY              VALUE -15.

      *> Add these for ATMIQ-OPTIONS.
       78  ATMIQ-HAS-CORRID            VALUE 1.
       78  ATMIQ-TOP                   VALUE 2.
       78  ATMIQ-BEFORE-ID             VALUE 4.
       78  ATMIQ-NEVER-EXPIRES         VALUE 8.
       78  ATMIQ-UBF-TEXT              VALUE 16.
       78  ATMIQ-HAS-LONG-CORRID       VALUE 256.
       78  ATMIQ-REPEAT                VALUE 512.

      *> For ATMIQ-DURABILITY.
       78  ATMIQ-PERSISTENT            VALUE 1.
       78  ATMIQ-VOLATILE              VALUE 2.

      *> Add these for a call's flags.
       78  ATMIQ-NO-TRANSACTION        VALUE 1.
       78  ATMIQ-NO-ABORT              VALUE 2.
       78  ATMIQ-INTERRUPTIBLE         VALUE 4.
       78  ATMIQ-NEEDS-TRANSACTION     VALUE 8.
       78  ATMIQ-WAIT                  VALUE 256.
       78  ATMIQ-PEEK                  VALUE 512.
       78  ATMIQ-BY-ID                 VALUE 1024.
       78  ATMIQ-BY-CORRID             VALUE 2048.
       78  ATMIQ-UBF-AS-TEXT           VALUE 4096.
       78  ATMIQ-WHOLE                 VALUE 8192.
