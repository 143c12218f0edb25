      *> Turns an order into an invoice, exactly once. With a daemon
      *> running:
      *>
      *>   cobc -x -fstatic-call orders.cob \
      *>       -I "$(pkg-config --variable=copydir atmiq)" \
      *>       -Q "$(pkg-config --libs atmiq)"
      *>   ./orders
       IDENTIFICATION DIVISION.
       PROGRAM-ID. ORDERS.

       DATA DIVISION.
       WORKING-STORAGE SECTION.
       COPY "atmiq.cpy".
       01  ORDER-TEXT      PIC X(8) VALUE "order 17".
       01  INVOICE-TEXT    PIC X(80).
       01  INVOICE-END     BINARY-LONG VALUE 1.
       01  CAUSE           USAGE POINTER.

       PROCEDURE DIVISION.
           PERFORM PLACE-ORDER
           CALL "atmiq_begin" USING BY VALUE SIZE 8 30000
               RETURNING ATMIQ-STATUS
           PERFORM CHECK-STATUS
           PERFORM TAKE-ORDER
           PERFORM SEND-INVOICE
           CALL "atmiq_commit" RETURNING ATMIQ-STATUS
           PERFORM CHECK-STATUS
           DISPLAY "committed: " INVOICE-TEXT(1:INVOICE-END - 1)
           STOP RUN.

       PLACE-ORDER.
           MOVE LOW-VALUES TO ATMIQ-MESSAGE
           SET ATMIQ-DATA TO ADDRESS OF ORDER-TEXT
           MOVE LENGTH OF ORDER-TEXT TO ATMIQ-LENGTH
           CALL "atmiq_enqueue" USING Z"QSPACE" Z"ORDERS"
               ATMIQ-MESSAGE BY VALUE 0 RETURNING ATMIQ-STATUS
           PERFORM CHECK-STATUS.

       TAKE-ORDER.
           CALL "atmiq_dequeue" USING Z"QSPACE" Z"ORDERS"
               ATMIQ-MESSAGE BY VALUE ATMIQ-WAIT RETURNING ATMIQ-STATUS
           PERFORM CHECK-STATUS
           STRING "invoice for "
               FUNCTION CONTENT-OF(ATMIQ-DATA, ATMIQ-LENGTH)
               DELIMITED BY SIZE INTO INVOICE-TEXT POINTER INVOICE-END
           CALL "atmiq_free" USING BY VALUE ATMIQ-DATA
               RETURNING OMITTED.

       SEND-INVOICE.
           MOVE LOW-VALUES TO ATMIQ-MESSAGE
           SET ATMIQ-DATA TO ADDRESS OF INVOICE-TEXT
           COMPUTE ATMIQ-LENGTH = INVOICE-END - 1
           CALL "atmiq_enqueue" USING Z"QSPACE" Z"INVOICES"
               ATMIQ-MESSAGE BY VALUE 0 RETURNING ATMIQ-STATUS
           PERFORM CHECK-STATUS.

      *> Ending rolls back, so the next run finds the order again.
       CHECK-STATUS.
           IF NOT ATMIQ-OK
               CALL "atmiq_error" RETURNING CAUSE
               DISPLAY "orders: " FUNCTION CONTENT-OF(CAUSE) UPON SYSERR
               STOP RUN RETURNING 1
           END-IF.
